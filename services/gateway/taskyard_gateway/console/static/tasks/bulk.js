// Cancels or retries many tasks: works out which can be, asks, acts on exactly those, and says what came of each.
import { request } from "../api.js";
import { confirmation } from "../dialog.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import { icon } from "../icons.js";
import { badge, notice, status } from "../parts.js";
import { keyOf, linkTo } from "./rows.js";

const MOST_AT_ONCE = 1000;
const REPLY_MS = 300e3;
const isOpen = (task) => ["running", "waiting"].includes(task.status);
const EFFECTS = {
  cancel: "Each stops with its sub-tasks, and the steps that have an undo are undone. A cancelled task cannot go on.",
  retry: "Each gets a new task, which reuses the steps that succeeded and runs the others.",
};

/** Splits selected rows into the `tasks` that the action can touch, and the reasons why the others are `left`. */
export async function amongSelected(action, rows, filters, me) {
  const reasonOf =
    action === "cancel" ? (task) => !isOpen(task) && "already ended" : await whyNoRetry(rows, filters, me);
  return { tasks: rows.filter((task) => !reasonOf(task)), left: rows.map(reasonOf).filter(Boolean) };
}

/** The same for every task that passes the filters. Only one's own can be retried. */
export async function amongMatching(action, filters, me) {
  const owner = action === "retry" && filters.owner === "*" ? me.caller : filters.owner;
  const { tasks, is_behind: isBehind, warnings } = await request(`bulk/${action}`, { query: { ...filters, owner } });
  const which = { cancel: "have not ended", retry: "are your own, and have not been retried" }[action];
  const kind = action === "retry" && !filters.status ? "failed " : "";
  const notes = [`These are the ${kind}tasks that match and ${which}.`, isBehind && "The latest may be missing."];
  return { tasks: tasks.reverse(), left: [], note: [...notes, ...warnings].filter(Boolean).join(" ") };
}

async function whyNoRetry(rows, filters, me) {
  const plainly = (task) =>
    (task.caller !== me.caller && "another caller's") ||
    (isOpen(task) && "not ended") ||
    (!["failed", "partial", "cancelled"].includes(task.status) && "did not fail") ||
    (task.erased && "erased") ||
    (task.parent && !filters.parent && "covered by a retry of its parent");
  // Only the mesh knows which have been retried. Rows are newest first, so the two ends bound what it must look at.
  const fresh = new Set();
  for (const [state, some] of Map.groupBy(
    rows.filter((task) => !plainly(task)),
    (task) => task.status,
  )) {
    const [since, until] = [some.at(-1).started_at, new Date(Date.parse(some[0].started_at) + 1).toISOString()];
    const { tasks } = await request("bulk/retry", { query: { ...filters, owner: null, status: state, since, until } });
    for (const task of tasks) fresh.add(keyOf(task));
  }
  return (task) => plainly(task) || (!fresh.has(keyOf(task)) && "already retried");
}

/** Asks, and acts. Resolves with a report, or with null if nothing was sent. */
export async function confirmAndRun(action, { tasks, left, note }, me) {
  const reasons = [...Map.groupBy(left, String)].map(([reason, some]) => `${reason} (${some.length})`).join(", ");
  const leftAlone = [note, left.length > 0 && `Left alone: ${reasons}.`].filter(Boolean).join(" ");
  const past = action === "cancel" ? "cancelled" : "retried";
  if (!tasks.length) throw new Error(`None of them can be ${past}. ${leftAlone}`);
  if (tasks.length > MOST_AT_ONCE) throw new Error(`At most ${count(MOST_AT_ONCE, "task")} can be ${past} at once.`);
  const what = `${words(action)} ${count(tasks.length, "task")}`;
  const rows = tasks.map((task) => h("li", name(task, me, h("b", task.title)), status(task.status)));
  let report = null;
  async function work() {
    const body = { tasks: tasks.map(({ task_id, caller, parent, queued }) => ({ task_id, caller, parent, queued })) };
    try {
      report = outcomes(action, tasks, (await request(`bulk/${action}`, { body, timeout: REPLY_MS })).outcomes, me);
    } catch (error) {
      if (!error.passing) throw error;
      // It may have been carried out, so the dialog must not offer to send it again.
      report = notice(
        "bad",
        `${error.message} Some of the tasks may have been ${past}. The list shows how they stand.`,
      );
    }
  }
  const body = [h("p", EFFECTS[action]), list("The tasks", rows), leftAlone && h("p.quiet", leftAlone)];
  await confirmation({ title: `${what}?`, body, confirm: what, danger: action === "cancel", work });
  return report;
}

const list = (label, rows) => h("ul.touched", { tabindex: 0, "aria-label": label }, rows);
const name = (task, me, title) =>
  h("div", title, h("small", task.caller !== me.caller && `${task.caller} · `, h("code", task.task_id)));

function outcomes(action, tasks, found, me) {
  const byId = new Map(tasks.map((task) => [JSON.stringify([task.caller, task.task_id]), task]));
  const line = (outcome) => {
    const task = byId.get(JSON.stringify([outcome.caller, outcome.task_id]));
    const about = name(task, me, h("a", { href: linkTo(me, task) }, task.title));
    // That a cancelled task has the error "cancelled" is no news.
    const causes = [outcome.status !== "cancelled" && outcome.error?.message, ...(outcome.warnings ?? [])];
    about.append(...causes.filter(Boolean).map((text) => h("p.quiet", text)));
    return h("li", about, verdict(action, outcome, linkTo(me, task, outcome.retry_id)));
  };
  const done = found.filter((outcome) => outcome.done).length;
  const title = `${action === "cancel" ? "Cancelled" : "Retried"} ${done.toLocaleString("en")} of ${count(found.length, "task")}`;
  const close = h(
    "button.tool",
    { type: "button", "aria-label": "Dismiss", onclick: () => card.remove() },
    icon("close"),
  );
  // Those that need a second look come first.
  const rows = found.toSorted((a, b) => a.done - b.done).map(line);
  const card = h(
    "section.card.report",
    { "aria-label": title },
    h("header", h("h2", title), close),
    list("Outcomes", rows),
  );
  return card;
}

function verdict(action, { status: state, done }, retryLink) {
  if (!state) return badge("bad", action === "cancel" ? "Not cancelled" : "Not retried");
  if (action === "retry")
    return h(
      "span.actions",
      h("a", { href: retryLink }, "Its retry"),
      isOpen({ status: state }) ? badge("good", "Started") : status(state),
    );
  if (isOpen({ status: state })) return badge("hold", "Stopped, with steps left to undo");
  return done ? status("cancelled") : badge("warn", `Had already ended: ${words(state).toLowerCase()}`);
}
