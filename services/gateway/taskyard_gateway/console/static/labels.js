// What a step is called, and where it stands, in a few words.
import { count, duration, soon, words } from "./format.js";
import { among, openIn, runTime, waitTime } from "./record.js";

const number = (n) => n.toLocaleString("en");

export function titleOf(step) {
  if (step.role) return `Model: ${step.role}`;
  if (step.undoes) return `Undo: ${step.capability}`;
  if (step.sleep != null) return "Sleep";
  if (step.wait) return step.wait.question ? "Question" : `Signal: ${step.pause?.signal ?? step.wait.signal}`;
  if (step.for_each != null) return `Each: ${step.capability ?? "sub-task"}`;
  return step.capability ?? "Sub-task";
}

export function subtitleOf(step) {
  if (step.status === "not_taken") return step.if ? `if ${step.if}` : step.id;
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

function itemsRun({ items, itemTally }) {
  const done = among(itemTally, "completed", "reused");
  return done === items.length ? count(done, "item") : `${number(done)} of ${count(items.length, "item")}`;
}

/** A loop is waiting while its items only wait. A loop or a sub-task that was stopped half way was not skipped. */
export function statusOf({ status, itemTally: tally, attempts }) {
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
export function waitsFor({ signal, question, tool }) {
  if (tool) return `waits for its caller to run ${tool}`;
  return question ? "waits for an answer" : signal ? `waits for the signal ${signal}` : "sleeps";
}
