// Follows one task to its end, through dropped streams and gateways that restart.
import { parse, pause, Problem, request, send } from "./api.js";
import { TaskRecord } from "./record.js";

const SILENT_MS = 60e3;
const STEP_ENDS = ["taskyard.observe", "taskyard.error"];
export const ended = (result) => !!result && !["running", "waiting"].includes(result.status);

/** Calls `show` with `{record, result, draft, tree, reconnecting, error}` whenever one of them changes. */
export async function watch(id, owner, signal, show) {
  const task = { id, owner, record: new TaskRecord(), draft: "" };
  const { record } = task;
  const query = { task_id: id, owner };

  function take(item) {
    if (!item.seq) task.draft += item.text ?? "";
    else if (item.seq > record.events.length) record.add(item);
  }

  async function refresh() {
    const { events = [], ...result } = await request("console-api/history", { query, signal });
    events.forEach(take);
    if (ended(result)) task.tree = await request("console-api/answer", { query, signal });
    show(Object.assign(task, { result, reconnecting: false }));
  }

  for (let wait = 250; !signal.aborted; wait = Math.min(wait * 2, 4000)) {
    try {
      await refresh();
      if (ended(task.result)) return;
      task.draft = "";
      for await (const events of stream({ ...query, after: record.events.length }, signal)) {
        events.forEach(take);
        wait = 250;
        // The Result has an approval's exact input, which its event may mask.
        const asks = events.some(({ type }) => type?.startsWith("taskyard.approval"));
        // A step that ends takes its sub-tasks' approvals with it.
        const ends = task.result.approvals?.length && events.some(({ type }) => STEP_ENDS.includes(type));
        if (record.finish || asks || ends) await refresh();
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

/** Batches of events and of pieces of a model's answer. EventSource cannot send a key, so this reads the stream itself. */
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
