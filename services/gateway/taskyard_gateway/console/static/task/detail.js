// One step in full: what it waited for, what went in and came out, a loop's items, and its undo.
import { fill, h } from "../dom.js";
import { count, duration, moment, money, words } from "../format.js";
import { icon } from "../icons.js";
import { nameOf, noteOf, stateOf, statusOf, titleOf, waitsFor } from "./labels.js";
import { address, chip, data, facts, notice, toneOf } from "../parts.js";
import { codeAwaited, runTime, waitTime } from "./record.js";

const MOST_LISTED = 50;
const URGENT = ["failed", "waiting", "running", "cancelled"];

/** From when the steps before it had ended until it was sent, and between tries. */
export function queued(step, record) {
  const before = [...step.after].map((id) => record.all.get(id)?.ended ?? 0);
  const ready = Math.max(step.planned, ...before);
  const gaps = step.spans.map((span, index) => ({
    kind: "queue",
    from: step.spans[index - 1]?.to ?? ready,
    to: span.from,
  }));
  return gaps.filter(({ from, to }) => to > from);
}

/** The steps, or if there are too many, `most` of them. Those that failed or are under way then come first. */
export function telling(steps, most) {
  if (steps.length <= most) return steps;
  const chosen = new Set();
  const isUrgent = URGENT.map((status) => (step) => [step.status, step.undoneBy?.status].includes(status));
  for (const wanted of [...isUrgent, () => true])
    for (const step of steps) if (chosen.size < most && wanted(step)) chosen.add(step);
  return [...chosen];
}

/** Changes whenever a step's detail would. */
export const versionOf = (step) =>
  step && [
    [step.id, step.status, step.spans, step.notes.length, step.paused.size, step.progress],
    [step.itemTally, step.undoTally, step.callTally],
  ];

export function stepDetail(step, task) {
  const { record, result, owner } = task;
  const waited = queued(step, record).reduce((sum, { from, to }) => sum + to - from, 0);
  const isPause = step.sleep != null || step.wait;
  const pauses = step.ended ? [] : [...step.paused.values()].flat().slice(0, MOST_LISTED);
  return h(
    "div.detail",
    facts("facts", {
      Step: step.id,
      Undoes: step.undoes,
      Condition: step.if && h("code", step.if),
      [step.local ? "Local step" : step.calls ? "Workflow" : "Tool"]:
        step.tool && [step.tool, step.agent].filter(Boolean).join(" on "),
      Version: step.version != null && String(step.version),
      Progress: noteOf(step),
      "Sub-task": step.subtask && h("a", { href: address("task", { id: step.subtask, owner }) }, step.subtask),
      Signal: step.pause?.signal && chip(step.pause.signal),
      [step.sleep == null ? "Timeout" : "Until"]: step.pause && moment(step.pause.expires_at * 1e3),
      Scopes: step.scopes.size && [...step.scopes].map(chip),
      Queued: step.spans.length && !isPause && duration(waited),
      Ran: runTime(step) !== null && duration(runTime(step)),
      Waited: waitTime(step) !== null && duration(waitTime(step)),
      Tries: step.attempts > 1 && step.attempts,
      Replays: step.replays,
      Cost: step.spans.length && !isPause && money(step.usd) + (step.tokens ? `, ${count(step.tokens, "token")}` : ""),
      Replica: step.replica,
      Undo: step.undo && chip(step.undo.capability),
    }),
    step.reason && h("p.quiet", step.reason),
    step.untaken && notice("off", h("b", "Not taken"), " ", step.untaken.reason),
    step.loop &&
      step.status === "not_taken" &&
      notice("off", h("b", "Not taken"), ` Its condition is false: ${step.loop.if}`),
    step.pause?.question && h("p.asked", step.pause.question),
    pauses.map((pause) => h("p.quiet", `Its sub-task's step ${sentenceOf(pause)}`)),
    step.notes.map(({ kind, text }) => notice(kind === "Approved" ? "good" : "warn", h("b", kind), " ", text)),
    codeAwaited(step) && notice("hold", h("b", "Waits for other code"), " ", codeAwaited(step).differs),
    step.error && notice(step.status === "dropped" ? "off" : "warn", h("b", words(step.error.code)), " ", step.error.message),
    step.undoneBy && undoNotice(step.undoneBy),
    step.items ? items(step, task) : values(step, isPause, result),
    step.calls?.length > 0 && calls(step, task),
  );
}

export const sentenceOf = (pause) =>
  `${pause.step} ${waitsFor(pause)}` +
  (pause.code ? `. ${pause.code}` : pause.queue ? "." : `, until ${moment(pause.expires_at * 1e3)}.`);

function values(step, isPause, result) {
  const part = (title, body) => h("div", h("h3", title), body);
  const read = step.untaken?.values;
  if (step.status === "not_taken") return read && part("Its condition read", data(read));
  const whole = step.undoes ? result?.undone?.[step.undoes] : result?.results?.[step.id];
  const output = step.large ? whole?.output : step.output;
  if (isPause && !step.large) return output && part("Output", data(output));
  return h(
    "div.pair",
    !isPause && !step.local && part("Input", data(step.task ?? step.input)),
    part("Output", output != null ? data(output) : h("p.quiet", step.large ? "Too large for an event." : "None.")),
  );
}

const undoWords = ({ status }) => (status === "completed" ? "Undone" : `Undo ${words(status).toLowerCase()}`);
const undoNotice = (undo) =>
  notice(toneOf(undo.status), h("b", undoWords(undo)), ` (${undo.capability}) `, undo.error?.message);

const counts = (tally) => Object.entries(tally).filter(([, n]) => n);
const named = (tally, name) => counts(tally).map(([status, n]) => [name(status), n.toLocaleString("en")]);

/** Up to `most` of a workflow's calls, in the order in which it made them. */
export const callsOf = (workflow, most) =>
  telling(workflow.calls ?? [], most).toSorted((a, b) => a.position - b.position);

/** The timeline lists the calls of a step of the plan, so they are listed here only for an item or an undo. */
function calls(workflow, task) {
  let top = workflow;
  while (top.parent) top = top.parent;
  const listed = top.loop || top.undoes ? callsOf(workflow, MOST_LISTED) : [];
  return [
    facts("facts.tally", {
      Calls: workflow.calls.length.toLocaleString("en"),
      ...Object.fromEntries(named(workflow.callTally, words)),
    }),
    listed.length > 0 &&
      h(
        "div.card.items",
        listed.map((call) => itemRow(call, task)),
      ),
  ];
}

function items(loop, task) {
  const listed = telling(loop.items, MOST_LISTED);
  const left = loop.items.length - listed.length;
  return [
    facts("facts.tally", {
      Items: loop.items.length.toLocaleString("en"),
      ...Object.fromEntries(named(loop.itemTally, words)),
      ...Object.fromEntries(named(loop.undoTally ?? {}, (status) => `Undos ${words(status).toLowerCase()}`)),
    }),
    listed.length > 0 &&
      h(
        "div.card.items",
        listed.map((item) => itemRow(item, task)),
      ),
    left > 0 &&
      h("p.quiet", `The list leaves out ${count(left, "item")}. Those that failed or are under way come first.`),
  ];
}

function itemRow(item, task) {
  const [undo, body] = [item.undoneBy, h("div")];
  const tone = toneOf(statusOf(item));
  const draw = () => fill(body, stepDetail(item, task));
  // The list is drawn again as the loop goes on, so the item remembers whether it is open.
  if (item.isOpen) draw();
  return h(
    "details",
    { "data-item": item.id, open: !!item.isOpen, ontoggle: ({ target }) => (item.isOpen = target.open) && draw() },
    h(
      "summary",
      h("span.name", { "data-tone": tone, title: titleOf(item) }, icon(tone), h("b", nameOf(item))),
      h("span.quiet", item.error?.message ?? noteOf(item) ?? (undo && undoWords(undo))),
      h("span.time", stateOf(item)),
      icon("open"),
    ),
    body,
  );
}
