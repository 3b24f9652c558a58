// Cancels a task, or erases one. Each says first what it will do.
import { job, pause, request } from "../../api.js";
import { confirmation } from "../../dialog.js";
import { h } from "../../dom.js";
import { count } from "../../format.js";
import { address, failure, notice } from "../../parts.js";

const MOST_NAMED = 8;
const ERASURE_POLL_MS = 2000;
const RELATIONS = {
  asked: "this task",
  subtask: "a sub-task",
  retry: "a retry or a rerun",
  parent: "its parent",
  retried: "the task that it retried",
  thread: "on its thread",
  unfinished: "not ended",
};

export function cancel({ id, owner }) {
  return confirmation({
    title: "Cancel this task?",
    body: h("p", `Its steps and sub-tasks stop, and each step that has an undo is undone.${owner ? ` It is ${owner}'s task.` : ""}`),
    confirm: "Cancel the task",
    decline: "Keep it",
    danger: true,
    work: () => request(job(id), { method: "DELETE", query: { owner } }),
  });
}

const askToErase = ({ id, owner }, body) => request(job(id, "erase"), { query: { owner }, body, timeout: 60e3 });

/** Resolves with the mesh's reply, or with null if nothing was erased. */
export async function erase({ id, owner }) {
  const planned = await askToErase({ id, owner }, { dry_run: true });
  let done = null;

  function named(tasks, all = tasks.length) {
    const line = ({ task_id: other, why }) =>
      h("li", h("a", { href: address("task", { id: other, owner }) }, other), " ", h("small", RELATIONS[why]));
    return h("ul.named", tasks.slice(0, MOST_NAMED).map(line), all > MOST_NAMED && h("li", `And ${count(all - MOST_NAMED, "more task")}.`));
  }

  await confirmation({
    title: `Erase ${planned.count > 1 ? count(planned.count, "task") : "this task"}?`,
    body: [
      h("p", "The text, plan, inputs, outputs and answer are removed for good. The audit keeps what ran, and who erased it."),
      named(planned.tasks, planned.count),
      planned.reason && notice("warn", planned.reason),
      planned.left.length > 0 && [h("p", "These stay, and may hold some of the same content:"), named(planned.left)],
    ],
    confirm: "Erase",
    danger: true,
    work: async () => (done = await askToErase({ id, owner }, {})),
  });
  return done;
}

/** Calls `redraw` with what there is to say of an erasure: now, once the task's content is gone, and at the end. */
export async function followErasure({ id, owner }, erasure, signal, redraw) {
  redraw(stateOf(erasure));
  for (let isGone = false; erasure.status === "pending"; ) {
    await pause(ERASURE_POLL_MS);
    try {
      // The mesh goes on by itself, so the erasure is asked about again only once it has got this far.
      if (!isGone && (isGone = !!(await request(job(id), { query: { owner }, signal })).erased)) redraw(stateOf(erasure));
      if (isGone && !signal.aborted) erasure = await askToErase({ id, owner }, {});
      if (signal.aborted) return;
      if (erasure.status !== "pending") redraw(stateOf(erasure));
    } catch (error) {
      if (signal.aborted) return;
      if (!error.passing) return redraw([stateOf(erasure), failure(error)]);
    }
  }
}

function stateOf({ status, reason }) {
  if (status === "pending") return notice("warn", "The erasure is stored, and not yet complete. ", reason);
  return status === "partial" ? notice("warn", "Tasks that have not ended were left. Erase them once they have.") : null;
}
