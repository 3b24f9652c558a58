// Reads the tasks that wait for a person, a page at a time.
import { job, request } from "../api.js";
import { askedIn } from "./cards.js";

const TASKS_A_PAGE = 20;
const MOST_TASKS = 500;
const MOST_COUNTED = 10_000;

const list = (me, query, signal) =>
  request("job", {
    query: { status: "waiting", order: "oldest", count: true, owner: me.operator && "*", ...query },
    signal,
  });

export const waitingCount = async (me, signal) => (await list(me, { limit: 1 }, signal)).total;
export const counted = (total) => `${total.toLocaleString("en")}${total < MOST_COUNTED ? "" : "+"}`;

/**
 * Gives a function that reads the page after `cursor`, as `{asked, total, cursor, callingTools}`. That is one request,
 * and one more for each task that is new on the page or has changed.
 */
export function waitingPage(me, { cursor, text }, signal) {
  const nameOf = (task) => JSON.stringify([task.caller, task.task_id]);
  let [known, limit] = [new Map(), TASKS_A_PAGE];

  async function read(task) {
    const before = known.get(nameOf(task));
    if (before?.task.updated_at === task.updated_at) return before;
    const result = await request(job(task.task_id), { query: { owner: task.caller }, signal }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    const title = task.text ?? (task.title && `${task.title} · ${task.task_id}`);
    return { task, asked: askedIn(result, task.caller, title), callsTools: result?.tool_calls?.length > 0 };
  }

  /** An older task that begins to wait would push the last one off the page, so the page grows. */
  async function listWithAllShown() {
    const page = await list(me, { cursor, text, limit }, signal);
    const last = page.cursor && page.tasks.at(-1);
    const pushedOff = last ? [...known.values()].filter(({ task }) => task.started_at > last.started_at).length : 0;
    if (!pushedOff || limit === MOST_TASKS) return page;
    limit = Math.min(limit + pushedOff, MOST_TASKS);
    return list(me, { cursor, text, limit }, signal);
  }

  return async () => {
    const page = await listWithAllShown();
    const tasks = await Promise.all(page.tasks.map(read));
    known = new Map(tasks.map((each) => [nameOf(each.task), each]));
    const callingTools = tasks.filter(({ callsTools }) => callsTools).length;
    return { asked: tasks.flatMap(({ asked }) => asked), total: page.total, cursor: page.cursor, callingTools };
  };
}
