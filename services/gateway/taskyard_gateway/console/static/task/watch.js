// Follows one task to its end, through dropped streams and gateways that restart.
import { job, parse, pause, Problem, request, send } from "../api.js";
import { TaskRecord } from "./record.js";

const SILENT_MS = 60e3;
const HISTORY_MS = 180e3;
const STEP_ENDS = ["taskyard.observe", "taskyard.error"];
const CHANGES_WAITS = /^taskyard\.(approval_|wait|subtask_paused|stop)/;
export const ended = (result) => !!result && !["running", "waiting"].includes(result.status);

/** Calls `show` with `{record, result, draft, tree, reconnecting, error}` whenever one of them changes. */
export async function watch(id, owner, signal, show) {
  const task = { id, owner, record: new TaskRecord(), draft: "" };
  const { record } = task;
  const query = { task_id: id, owner };

  function take(item) {
    if (!item.seq && item.step) record.note(item);
    else if (!item.seq) task.draft += item.text ?? "";
    else if (item.seq > record.events.length) record.add(item);
  }

  async function adopt(result) {
    for (const [step, note] of Object.entries(result.progress ?? {})) record.note({ step, ...note });
    if (ended(result)) task.tree = await request("console-api/answer", { query, signal });
    show(Object.assign(task, { result, reconnecting: false }));
  }

  async function load() {
    const { events = [], ...result } = await request("console-api/history", { query, signal, timeout: HISTORY_MS });
    events.forEach(take);
    await adopt(result);
  }

  async function refresh() {
    const result = await request(job(id), { query: { owner }, signal });
    // The last events may still be on their way.
    if (ended(result) && !record.finish) show(task);
    else await adopt(result);
  }

  /** Only the Result has all that a task waits for, and an approval's exact input, which its event may mask. */
  function outdates({ type, data }) {
    if (CHANGES_WAITS.test(type) || data?.expires_at || data?.action === "replay") return true;
    // A step that ends takes its waits with it, and those of its sub-tasks.
    return STEP_ENDS.includes(type) && [task.result.approvals, task.result.pauses].some((each) => each?.length);
  }

  for (let wait = 250; !signal.aborted; wait = Math.min(wait * 2, 4000)) {
    try {
      await load();
      if (ended(task.result)) return;
      task.draft = "";
      for await (const events of stream({ ...query, after: record.events.length }, signal)) {
        events.forEach(take);
        wait = 250;
        if (record.finish || events.some(outdates)) await refresh();
        else show(task);
        if (ended(task.result)) return;
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Problem && !error.passing) return show(Object.assign(task, { error, reconnecting: false }));
    }
    show(Object.assign(task, { reconnecting: true }));
    await pause(wait);
  }
}

/** Batches of events, notes and pieces of an answer. EventSource cannot send a key, so this reads the stream itself. */
async function* stream(query, signal) {
  const response = await send("console-api/stream", { query, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const drop = () => reader.cancel().catch(() => {});
  let rest = "";
  try {
    for (;;) {
      const timer = setTimeout(drop, SILENT_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(timer));
      if (done) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      yield lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice(5)));
    }
  } finally {
    drop();
  }
}
