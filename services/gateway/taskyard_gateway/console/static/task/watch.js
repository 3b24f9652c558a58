// Follows one task to its end, through dropped streams and gateways that restart. A planner folds its events.
import { parse, pause, Problem, request, send } from "../api.js";

const SILENT_MS = 60e3;
const LEAST_PAUSE_MS = 400;
export const ended = (result) => !!result && !["running", "waiting"].includes(result.status);

/**
 * Calls `show` with the task whenever it changes: `{id, owner, record, result, draft, tree, reconnecting, error}`.
 * `task.read(part, query)` fetches any other part of its outline, and `task.redraw()` has all its parts drawn again.
 */
export async function watch(id, owner, signal, show) {
  const query = { task_id: id, owner };
  const read = (part, more) => request("console-api/outline", { query: { ...query, part, ...more }, signal });
  const task = { id, owner, read, record: recordOf({}), draft: "", changes: new EventTarget(), redraw: () => tell() };

  function tell(changed) {
    show(Object.assign(task, changed));
    task.changes.dispatchEvent(new Event("change"));
  }

  function take(item) {
    if (item.result) Object.assign(task, { result: item.result, record: recordOf(item) });
    else if (item.step) task.record.notes.set(item.step, item);
    else task.draft += item.text ?? "";
  }

  for (let wait = 250; !signal.aborted; wait = Math.min(wait * 2, 4000)) {
    try {
      task.draft = "";
      for await (const items of stream(query, signal)) {
        items.forEach(take);
        wait = 250;
        const tree = ended(task.result) ? await request("console-api/answer", { query, signal }) : null;
        tell({ tree, reconnecting: false });
        if (tree) return;
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Problem && !error.passing) return tell({ error, reconnecting: false });
    }
    tell({ reconnecting: true });
    await pause(wait);
  }
}

/** An overview, with the first page of the plan's steps as a Map in `steps`, and how many there are in `count`. */
function recordOf({ steps: page, result, finished_at: time, ...rest }) {
  const steps = new Map(page?.rows.filter((row) => !row.parent).map((row) => [row.id, row]));
  const notes = new Map(Object.entries(result?.progress ?? {}));
  return { ...rest, page, steps, notes, count: page?.total ?? 0, finish: time && { time, status: result.status } };
}

/** Calls `work` at each change of the task, for as long as `node` is on the page. */
export function onChange(task, node, work) {
  const listener = () => (node.isConnected ? work() : task.changes.removeEventListener("change", listener));
  task.changes.addEventListener("change", listener);
}

/**
 * Keeps a part of the task's outline up to date. `wanted` gives its `[part, query]`, or null if it is not needed now.
 * `show` gets each reply, or null and the error. Call what this returns when `wanted` may have changed.
 */
export function reader(task, node, wanted, show) {
  let [held, isReading] = [];
  async function refresh() {
    const asked = wanted();
    const key = JSON.stringify([asked, task.record.seq]);
    if (!asked || isReading || key === held) return;
    const isSame = () => JSON.stringify(wanted()) === JSON.stringify(asked);
    isReading = true;
    const [reply, error] = await task.read(...asked).then(
      (found) => [found],
      (thrown) => [null, thrown],
    );
    held = error?.passing ? null : key;
    const isCurrent = isSame();
    if (isCurrent) show(reply, error);
    if (error || (isCurrent && !task.record.finish)) await pause(LEAST_PAUSE_MS * (error ? 5 : 1));
    isReading = false;
    if (node.isConnected) refresh();
  }
  onChange(task, node, refresh);
  return () => {
    held = null;
    refresh();
  };
}

/** Batches of overviews, notes and pieces of an answer. EventSource cannot send a key, so this reads the stream. */
async function* stream(query, signal) {
  const response = await send("console-api/stream", { query, signal });
  const text = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const drop = () => text.cancel().catch(() => {});
  let rest = "";
  try {
    for (;;) {
      const timer = setTimeout(drop, SILENT_MS);
      const { value, done } = await text.read().finally(() => clearTimeout(timer));
      if (done) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      yield lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice(5)));
    }
  } finally {
    drop();
  }
}
