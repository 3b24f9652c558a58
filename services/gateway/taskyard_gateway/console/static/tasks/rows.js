// The table of tasks, and which of them are selected.
import { h, keyed, slot } from "../dom.js";
import { duration, relative } from "../format.js";
import { address, status, table, when } from "../parts.js";

const MOST_LABELS = 3;

/** A row has no id of its own: two callers may use the same one, and so may one caller after a task has expired. */
export const keyOf = (task) => JSON.stringify([task.caller, task.task_id, task.started_at]);
export const linkTo = (me, task, id = task.task_id) =>
  address("task", { id, owner: task.caller === me.caller ? null : task.caller });

/** `onSelect` is told of each change that the user makes, and `onLabel` of a label that is clicked. */
export function taskRows(me, { onSelect, onLabel }) {
  const [body, selected, updates] = [h("tbody"), new Set(), new WeakMap()];
  const showRows = keyed(body);
  const box = (label, onclick) => h("input", { type: "checkbox", "aria-label": label, onclick });
  const all = box("Select every task shown", () => select(tasks, all.checked));
  let [tasks, anchor] = [[], null];

  function select(some, isOn) {
    for (const task of some) selected[isOn ? "add" : "delete"](keyOf(task));
    show(tasks);
    onSelect();
  }

  /** With Shift, it takes every row from the last that was clicked. */
  function pick(key, event) {
    const [from, to] = [event.shiftKey ? anchor : key, key].map((each) => tasks.findIndex((t) => keyOf(t) === each));
    anchor = key;
    select(from < 0 ? [tasks[to]] : tasks.slice(Math.min(from, to), Math.max(from, to) + 1), event.target.checked);
  }

  /** A row is drawn once, and its cells change in place. So it keeps the focus as its task moves on. */
  function row(first) {
    const key = keyOf(first);
    const check = box("", (event) => pick(key, event));
    const link = h("a", { href: linkTo(me, first) });
    const cells = [link, h("div.about"), h("td"), h("td.wide"), h("td.wide")];
    const [showTitle, showAbout, showStatus, showStart, showTook] = cells.map((cell) => slot(cell));
    const caller = me.operator && h("td.wide", h("span.caller", { title: first.caller }, first.caller));
    const node = h(
      "tr",
      h("td.pick", h("label", check)),
      h("td.main", link, cells[1]),
      cells[2],
      caller,
      cells.slice(3),
    );
    updates.set(node, (task) => {
      const { title, started_at: started, finished_at: finished } = task;
      Object.assign(check, { checked: selected.has(key), ariaLabel: `Select ${title}` });
      showTitle(title, () => (link.title = title));
      showAbout([task.labels, task.error, task.erased], () => about(task));
      showStatus(task.status, status);
      showStart(relative(started), () => when(started));
      showTook(finished, () => (finished ? duration(Date.parse(finished) - Date.parse(started)) : "–"));
    });
    return node;
  }

  function about({ task_id: id, labels = {}, parent, retry_of: retried, error }) {
    const texts = Object.entries(labels).map((pair) => pair.join("="));
    const chip = (text) =>
      h("button.chip", { type: "button", title: `Filter by ${text}`, onclick: () => onLabel(text) }, text);
    return [
      h("code", { title: id }, id),
      (parent || retried) && h("span.kind", parent ? "Sub-task" : "Retry"),
      texts.slice(0, MOST_LABELS).map(chip),
      texts.length > MOST_LABELS && h("span.kind", `+${texts.length - MOST_LABELS}`),
      error && h("span.cause", { title: error.message }, error.message),
    ];
  }

  function show(latest) {
    const keys = new Set((tasks = latest).map(keyOf));
    for (const key of selected) if (!keys.has(key)) selected.delete(key);
    showRows(tasks, row, keyOf);
    [...body.children].forEach((node, index) => updates.get(node)(tasks[index]));
    all.checked = selected.size > 0 && selected.size === tasks.length;
    all.indeterminate = selected.size > 0 && !all.checked;
    node.hidden = !tasks.length;
  }

  const corner = h("label", all, h("span.unseen", "Selected"));
  const node = table([corner, "Task", "Status", ...(me.operator ? ["Caller"] : []), "Started", "Took"], body);
  node.hidden = true;
  return {
    node,
    show,
    chosen: () => tasks.filter((task) => selected.has(keyOf(task))),
    clear: () => select(tasks, false),
  };
}
