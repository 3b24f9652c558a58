// One step in full: what it waited for, what went in and came out, a loop's items, and its undo.
import { h, slot } from "../dom.js";
import { count, exact, moment, money, words } from "../format.js";
import { icon } from "../icons.js";
import { action, address, chip, data, facts, failure, loading, notice, toneOf } from "../parts.js";
import { save } from "../answer/saving.js";
import { allIn, noteOf, number, sentenceOf, timeIn } from "./labels.js";
import { stepList } from "./steps.js";
import { onChange, reader } from "./watch.js";

const SHORT_LIST = 25;
const PAUSES = ["sleep", "signal", "question"];

/** A step's detail keeps itself up to date, so it need be made again only for another step. */
export const versionOf = (step) => step?.id;

/** `actionsOf` gives a detail's buttons. Its items or calls are listed in it, unless it `hasPartsBelow`. */
export function stepDetail(step, task, actionsOf = () => null, hasPartsBelow = false) {
  const [about, said, values, parts, buttons] = [h("div", loading()), h("div.notes"), h("div"), h("div"), h("div.actions")];
  const node = h("div.detail", about, said, parts, values, buttons);
  const [showAbout, showSaid, showValues, showParts, showButtons] = [about, said, values, parts, buttons].map(slot);
  let detail;

  function draw() {
    if (!detail) return;
    const { row } = detail;
    const note = noteOf(row, task.record.notes);
    showAbout([{ ...detail, input: null, output: null }, note], () => factsOf(detail, note, task));
    showSaid([row.status, detail.cause, detail.notes, detail.pauses, detail.undone_by], () => noticesOf(detail, task));
    showParts(!!row.parts && !hasPartsBelow, (has) => has && partsOf(row, task, actionsOf));
    showValues([row.status, detail.input, detail.output], () => valuesOf(detail, task));
    showButtons([row.status, row.pause, task.sequels], () => actionsOf(detail));
  }

  // What has ended changes again only if it is undone, or its workflow goes on from its failure.
  const isSettled = () => detail?.row.ended && !detail.row.parent && !task.record.stop;
  const wanted = () => (isSettled() ? null : ["step", { step: step.id }]);
  const refresh = reader(task, node, wanted, (reply, error) => {
    detail = reply ?? detail;
    if (error && !detail) showAbout(error.message, () => failure(error));
    draw();
  });
  onChange(task, node, draw);
  refresh();
  return node;
}

function factsOf(detail, note, { owner }) {
  const { row, pause, tool, agent } = detail;
  const hasRun = row.spans.length > 0 && !PAUSES.includes(row.kind);
  const subtasks = detail.subtasks?.map((id) => h("a", { href: address("task", { id, owner }) }, id));
  return facts("facts", {
    Step: h("code", row.id),
    Undoes: row.undoes,
    Condition: row.condition && h("code", row.condition),
    [{ local: "Local step", workflow: "Workflow" }[row.kind] ?? "Tool"]: tool && [tool, agent].filter(Boolean).join(" on "),
    Version: "code_version" in detail && String(detail.code_version),
    Progress: note,
    [subtasks?.length > 1 ? "Sub-tasks" : "Sub-task"]: subtasks && h("span.links", subtasks),
    Signal: pause?.signal && chip(pause.signal),
    [row.kind === "sleep" ? "Until" : "Timeout"]: pause && moment(pause.expires_at * 1e3),
    Scopes: detail.scopes?.map(chip),
    Queued: hasRun && timeIn(row, "queue"),
    Ran: timeIn(row, "run", "failed"),
    Waited: timeIn(row, "wait", "approval"),
    Tries: detail.tries > 1 && detail.tries,
    Replays: detail.replays,
    Cost: hasRun && money(detail.usd ?? 0) + (detail.tokens ? `, ${count(detail.tokens, "token")}` : ""),
    Replica: detail.replica,
    Undo: detail.undo && chip(detail.undo.capability),
  });
}

function noticesOf({ row, reason, cause, pause, pauses = [], notes = [], not_taken: untaken, undone_by: undo }, task) {
  const titled = (tone, title, text) => notice(tone, h("b", title), " ", text);
  const whose = ({ task_id: id }) => (id === task.id ? "Step" : "Its sub-task's step");
  const undone = undo && (undo.status === "completed" ? "Undone" : `Undo ${words(undo.status).toLowerCase()}`);
  return [
    reason && h("p.quiet", reason),
    row.status === "reused" && titled("good", "Reused", "It succeeded in the task that this one retries, and did not run again."),
    row.status === "not_taken" && titled("off", "Not taken", untaken?.reason ?? `Its condition is false: ${row.condition}`),
    pause?.question && h("p.asked", pause.question),
    !pause && pauses.map((each) => notice("hold", `${whose(each)} ${sentenceOf(each)}`)),
    notes.map(({ kind, text }) => titled(kind === "Approved" ? "good" : "warn", kind, text)),
    cause && titled(row.status === "dropped" ? "off" : "warn", words(cause.code), cause.message),
    undo && titled(toneOf(undo.status), undone, `(${undo.name}) ${undo.error ?? ""}`),
  ];
}

/** A long list opens at what has failed, which is what one looks for in it. */
function partsOf({ id, kind, parts }, task, actionsOf) {
  const status = parts.failed && allIn(parts) > SHORT_LIST ? "failed" : null;
  const detailOf = (step) => stepDetail(step, task, actionsOf, step.has_parts_below);
  const list = stepList(task, { part: "parts", step: id, noun: kind === "loop" ? "items" : "calls", status, detailOf });
  return h("div.card.parts", list.node);
}

function valuesOf(detail, task) {
  const { row, input, output, not_taken: untaken } = detail;
  const part = (title, body) => h("div", h("h3", title), body);
  const shown = (name) => (detail[name].size ? beginningOf(name, detail, task) : data(detail[name].value));
  if (row.status === "not_taken")
    return Object.keys(untaken?.values ?? {}).length > 0 && part("Its condition read", data(untaken.values));
  if (PAUSES.includes(row.kind)) return output && part("Output", shown("output"));
  return h(
    "div.pair",
    input && row.kind !== "local" && part(row.kind === "loop" ? "Input of each item" : "Input", shown("input")),
    part("Output", output ? shown("output") : h("p.quiet", row.ended ? "None." : "None yet.")),
  );
}

/** How a large input or output begins, and a button that saves all of it. */
function beginningOf(name, { row, [name]: { size, beginning } }, task) {
  const problems = h("div");
  async function download() {
    const whole = await task.read("step", { step: row.id, whole: true });
    save(`${row.id}-${name}.json`, JSON.stringify(whole[name].value, null, 2), "application/json");
  }
  const label = [icon("download"), `Save all ${number(Math.round(size / 1024))} KiB`];
  // Quoted and unquoted again, so that invisible characters show as they do in any value.
  const text = exact(beginning).slice(1, -1).replace(/\\(["\\])/g, "$1");
  return h("div.large", h("pre.data", { tabindex: 0 }, `${text}…`), action("button.button.small", label, problems, download), problems);
}
