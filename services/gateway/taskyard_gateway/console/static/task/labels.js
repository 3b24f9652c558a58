// What a step is called, and where it stands, in a few words. A step here is a row of the task's outline.
import { count, duration, moment, soon, words } from "../format.js";

export const number = (n) => n.toLocaleString("en");
/** How many of a tally have one of these statuses. */
export const among = (tally, ...statuses) => statuses.reduce((sum, status) => sum + (tally[status] ?? 0), 0);
export const openIn = (tally) => among(tally, "pending", "running", "waiting");
export const allIn = (tally) => among(tally, ...Object.keys(tally));

export function titleOf({ kind, name, undoes }) {
  if (undoes) return `Undo: ${name}`;
  const titles = {
    model: `Model: ${name}`,
    sleep: "Sleep",
    question: "Question",
    signal: `Signal: ${name}`,
    loop: `Each: ${name ?? "sub-task"}`,
    subtask: "Sub-task",
  };
  return titles[kind] ?? name;
}

/** A call's id, less that of its workflow. */
export const nameOf = ({ id, parent }) => (parent && id.startsWith(`${parent}.`) ? id.slice(parent.length + 1) : id);

/** The one thing that is most worth saying of a step. `notes` has the latest progress, by step. */
export function subtitleOf(step, notes) {
  const { kind, parts, pause } = step;
  if (step.status === "not_taken") return step.condition ? `if ${step.condition}` : "";
  if (pause?.code) return "needs other code";
  if (kind === "loop" && parts) return itemsOf(step);
  if (noteOf(step, notes)) return noteOf(step, notes);
  if (step.error) return step.error;
  if (parts) return count(allIn(parts), "call");
  if (step.needs_approval) return "needs approval";
  if (pause?.queue) return pause.queue === "paused" ? "its tool is paused" : "waits for its turn";
  if (pause) return `until ${soon(pause.expires_at * 1e3)}`;
  if (step.signalled_by) return `from ${step.signalled_by}`;
  return step.timed_out ? "timed out" : (step.summary ?? "");
}

function itemsOf({ parts, ended }) {
  const [all, done] = [allIn(parts), among(parts, "completed", "reused")];
  if (!ended) return `${number(all - openIn(parts))} of ${number(all)}`;
  if (parts.failed) return `${number(parts.failed)} of ${number(all)} failed`;
  if (done === all) return count(done, "item");
  const isOver = done + among(parts, "not_taken") === all;
  return isOver ? `${number(done)} done, ${number(all - done)} not taken` : `${number(done)} of ${number(all)} done`;
}

/** What a step that has not ended last said of its progress. */
export function noteOf(step, notes) {
  const note = !step.ended && notes.get(step.id);
  if (!note) return null;
  return note.fraction == null ? note.text : `${Math.round(100 * note.fraction)}% ${note.text}`;
}

/** How much of a step is done, from 0 to 1. Null if it has ended, or that is not known. */
export function fractionOf(step, notes) {
  if (step.ended) return null;
  if (step.kind === "loop" && step.parts) return 1 - openIn(step.parts) / allIn(step.parts);
  return notes.get(step.id)?.fraction ?? null;
}

/** Null unless the task has come to undo the step, its items, or its sub-task's steps. */
export function undoOf({ undos }) {
  if (!undos) return null;
  if (among(undos, "failed", "skipped", "cancelled")) return { text: "Undo failed", tone: "bad" };
  if (openIn(undos)) return { text: "Undoing", tone: undos.waiting ? "hold" : undos.running ? "busy" : "idle" };
  return { text: "Undone", tone: "off" };
}

/** How long a step has spent in spans of these kinds, or null if it has had none. */
export function timeIn({ seconds }, ...kinds) {
  return kinds.some((kind) => kind in seconds) ? duration(1e3 * among(seconds, ...kinds)) : null;
}

export function stateOf(step) {
  if (!step.ended && step.kind === "loop" && step.parts?.failed) return `${number(step.parts.failed)} failed`;
  const time = step.status === "completed" && (timeIn(step, "run", "failed") ?? timeIn(step, "wait"));
  return undoOf(step)?.text ?? (time || words(step.status));
}

/** What a sleep or a wait is for and until when, to follow the word "Step". */
export function sentenceOf({ step, signal, question, tool, code, queue, queued_for: busy, expires_at: until }) {
  if (code) return `${step} waits for other code. ${code}`;
  if (queue === "paused") return `${step} waits for ${busy}, which is paused.`;
  if (queue) return `${step} waits for its turn at ${busy}, which ${QUEUES[queue]}.`;
  const what = tool ? `its caller to run ${tool}` : question ? "an answer" : signal && `the signal ${signal}`;
  return `${step} ${what ? `waits for ${what},` : "sleeps"} until ${moment(until * 1e3)}.`;
}

const QUEUES = { rate: "has a rate", exclusive: "runs one call at a time for each key" };
