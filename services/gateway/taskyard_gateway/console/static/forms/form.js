// A form made from a JSON Schema. It sends only what was filled in, exactly as it was typed.
import { Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { field } from "./fields.js";
import { masked } from "./json.js";
import { secretNames } from "./schema.js";

/** Where the server says that a value is wrong: `data.lines[0].sku: …`, or `… at $.lines[0].sku`. */
const PATH = /(?:\bdata|\$)((?:\.[\w-]+|\[\d+\])+)/;

/**
 * `label` names the whole value, `initial` is what it starts as, and `secrets` are the names of more fields to hide.
 * `onsubmit` is called on Enter, and `onchange` after each edit.
 */
export function schemaForm(schema, { label = "Input", initial, secrets = [], onsubmit, onchange } = {}) {
  const place = { label, required: true, root: schema, secrets, refs: [], bare: true };
  const [body, announced] = [h("div"), h("p.unseen", { role: "status" })];
  const toggle = h("button.switch", { type: "button", onclick: switchView });
  let [asJson, marked, top] = [false, []];

  function draw(value) {
    top = field(asJson ? {} : schema, { ...place, initial: value });
    toggle.hidden = !asJson && !["group", "list"].includes(top.kind) && !schema.writeOnly;
    fill(toggle, asJson ? "Edit as a form" : "Edit as JSON");
    fill(body, top.node);
  }

  function mark(problems) {
    for (const [each] of marked) each.say();
    for (const [each, message] of (marked = problems)) each.say(message);
    fill(announced, problems.map(([each, message]) => `${each.label}: ${message}`).join(" "));
    problems[0]?.[0].focus();
  }

  /** What is half typed has no JSON, so it must be mended first. A field that is only empty may stay so. */
  function switchView() {
    const reading = { problems: [] };
    const value = top.read(reading);
    const typed = reading.problems.filter(([each]) => !each.isEmpty());
    mark(typed);
    if (typed.length) return;
    asJson = !asJson;
    draw(value);
    onchange?.();
  }

  /** The value. If a field is wrong, it says so beside the field, moves the focus there, and throws a Problem. */
  function read() {
    const problems = [];
    const value = top.read({ problems });
    mark(problems);
    if (!problems.length) return value;
    const [[first, message]] = problems;
    const more = problems.length > 1 ? ` ${problems.length - 1} more to mend.` : "";
    throw new Problem(`${first.label}: ${message}${more}`, 422, "form");
  }

  /** The value so far, without the fields that cannot be read. */
  const draft = () => top.read({ problems: [], isDraft: true });
  /** The same to show, with its secrets masked. That goes by their names, so it holds for what is typed as JSON. */
  const preview = () => masked({ "": draft() }, [...secrets, ...secretNames(schema)])[""];

  /** Shows the server's refusal beside the field that it names, if it names one. Says whether it did. */
  function refuse({ message }, path = PATH.exec(message)?.[1].match(/[\w-]+/g)) {
    const named = path && top.at(path);
    if (!named || named === top) return false;
    mark([[named, message]]);
    return true;
  }

  /** In JSON, Enter breaks the line, and Ctrl+Enter sends. */
  function onkeydown(event) {
    const { key, target, shiftKey, ctrlKey, metaKey, isComposing } = event;
    if (!onsubmit || key !== "Enter" || shiftKey || isComposing || !target.matches("input, textarea")) return;
    if (target.matches(".json") && !ctrlKey && !metaKey) return;
    event.preventDefault();
    onsubmit();
  }

  draw(initial);
  return {
    node: h("div.form", { onkeydown, oninput: () => onchange?.() }, body, toggle, announced),
    read,
    draft,
    preview,
    refuse,
  };
}
