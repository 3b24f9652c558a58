// What a step is called, and where it stands, in a few words.
import { count, duration, soon, words } from "../format.js";
import { among, codeAwaited, openIn, runTime, waitTime } from "./record.js";

const number = (n) => n.toLocaleString("en");

export function titleOf(step) {
  if (step.role) return `Model: ${step.role}`;
  if (step.undoes) return `Undo: ${step.capability}`;
  if (step.local) return step.local;
  if (step.sleep != null) return "Sleep";
  if (step.wait) return step.wait.question ? "Question" : `Signal: ${step.pause?.signal ?? step.wait.signal}`;
  if (step.for_each != null) return `Each: ${step.capability ?? "sub-task"}`;
  return step.capability ?? "Sub-task";
}

export function subtitleOf(step) {
  if (step.status === "not_taken") return step.if ? `if ${step.if}` : step.id;
  if (codeAwaited(step)) return "needs other code";
  if (noteOf(step) && !step.items) return noteOf(step);
  if (step.calls?.length) return count(step.calls.length, "call");
  if (step.items) {
    const [failed, all] = [among(step.itemTally, "failed"), step.items.length];
    if (step.ended) return failed ? `${number(failed)} of ${number(all)} failed` : itemsRun(step);
    return `${number(all - openIn(step.itemTally))} of ${number(all)}`;
  }
  const pause = step.status === "waiting" && (step.pause ?? [...step.paused.values()][0]?.[0]);
  if (pause) return `until ${soon(pause.expires_at * 1e3)}`;
  if (step.wait && step.output) return step.output.received ? `from ${step.output.by}` : "timed out";
  const values = step.role || step.for_each != null ? [] : Object.values(step.input ?? {});
  const plain = values.filter((value) => typeof value !== "object");
  return plain.join(" · ").slice(0, 80) || step.tool || step.id;
}

/** What a step that has not ended last said of its progress. */
export function noteOf({ ended, progress }) {
  if (ended || !progress) return null;
  return progress.fraction == null ? progress.text : `${Math.round(100 * progress.fraction)}% ${progress.text}`;
}

/** A call's id, less that of its workflow. */
export const nameOf = ({ id, parent }) => (parent && id.startsWith(`${parent.id}.`) ? id.slice(parent.id.length + 1) : id);

function itemsRun({ items, itemTally }) {
  const done = among(itemTally, "completed", "reused");
  return done === items.length ? count(done, "item") : `${number(done)} of ${count(items.length, "item")}`;
}

/**
 * A loop is waiting while its items only wait, and a workflow while its calls do. A loop or a sub-task that was
 * stopped half way was not skipped. A call's failure was caught if its workflow completed.
 */
export function statusOf({ status, itemTally: tally, attempts, callTally, calls, parent }) {
  if (status === "failed" && parent?.status === "completed") return "caught";
  if (status === "running" && callTally && openIn(callTally)) {
    const isIdle = (call) => call.ended || statusOf(call) === "waiting";
    return calls.findLast((call) => !isIdle(call)) ? status : "waiting";
  }
  if (status === "skipped" && (attempts || tally?.completed)) return "cancelled";
  return status === "running" && tally?.waiting && !tally.running ? "waiting" : status;
}

/** Null unless the task has come to undo the step, its items, or its sub-task's steps. */
export function undoOf({ undoTally: tally }) {
  if (!tally) return null;
  if (among(tally, "failed", "skipped", "cancelled")) return { text: "Undo failed", tone: "bad" };
  if (openIn(tally)) return { text: "Undoing", tone: tally.waiting ? "hold" : tally.running ? "busy" : "idle" };
  return { text: "Undone", tone: "off" };
}

/** How long it ran, or else how long it waited. */
export function timeOf(step) {
  const ms = runTime(step) ?? waitTime(step);
  return ms === null ? null : duration(ms);
}

export function stateOf(step) {
  if (!step.ended && step.itemTally?.failed) return `${number(step.itemTally.failed)} failed`;
  return undoOf(step)?.text ?? ((step.status === "completed" && timeOf(step)) || words(statusOf(step)));
}

/** What a sleep or a wait is for, to follow a step's name. */
export function waitsFor({ signal, question, tool, code, queue, queued_for: busy }) {
  if (queue) return queue === "paused" ? `waits for ${busy}, which is paused` : `waits for its turn at ${busy}`;
  if (code) return "waits for other code";
  if (tool) return `waits for its caller to run ${tool}`;
  return question ? "waits for an answer" : signal ? `waits for the signal ${signal}` : "sleeps";
}
