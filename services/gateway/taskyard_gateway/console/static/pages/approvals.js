// The inbox: every approval and question that waits for a person, oldest first.
import { job, poll, request } from "../api.js";
import { askedIn, cards, keyOf } from "../inbox/cards.js";
import { fill, h, slot } from "../dom.js";
import { count } from "../format.js";
import { empty, failure, heading, loading } from "../parts.js";

const TASKS_AT_A_TIME = 10;

export const waitingTasks = (me, signal) =>
  request("job", { query: { status: "waiting", owner: me.operator && "*" }, signal });

export function approvals({ me, signal, showWaiting }) {
  const [list, problems, rest] = [h("div.stack"), h("div"), h("div", loading())];
  const [showCards, showProblem, showRest] = [cards(list, me, reload), slot(problems), slot(rest)];
  let [round, loaded, most] = [0, false, TASKS_AT_A_TIME];

  async function waitingIn({ task_id: id, caller, text }) {
    const result = await request(job(id), { query: { owner: caller }, signal }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    return { asked: askedIn(result, caller, text), callsTools: result?.tool_calls?.length > 0 };
  }

  async function load() {
    const mine = ++round;
    const page = await waitingTasks(me, signal);
    const tasks = await Promise.all(page.tasks.slice(-most).reverse().map(waitingIn));
    if (mine !== round) return;
    // A parent repeats what its sub-task asks. That one is younger, so its own copy comes last.
    const copies = Map.groupBy(
      tasks.flatMap(({ asked }) => asked),
      keyOf,
    );
    showCards([...copies.values()].map((same) => same.at(-1)));
    showWaiting(page);
    loaded = true;
    const [left, calling] = [page.tasks.length - most, tasks.filter(({ callsTools }) => callsTools).length];
    showRest([copies.size > 0, left, calling, !!page.cursor], () => [
      left > 0 &&
        h(
          "p.quiet.actions",
          `${page.cursor ? "Over " : ""}${count(left, "more task")} will show as these are settled.`,
          h("button.button.small", { type: "button", onclick: showMore }, "Show more"),
        ),
      left <= 0 &&
        !copies.size &&
        empty("approvals", "Nothing is waiting", "A step that needs a person's approval or answer shows here."),
      calling > 0 && h("p.quiet", `Not shown: ${count(calling, "task")} whose caller must run a tool.`),
    ]);
  }

  /** A question may stand for days, and must not hide the approvals behind it. */
  function showMore() {
    most += TASKS_AT_A_TIME;
    reload();
  }

  function reload() {
    load().catch(report);
  }

  function report(error) {
    showProblem(error?.message, () => error && failure(error));
    if (!loaded) fill(rest);
  }

  poll(signal, 3, load, report);
  const lead = me.operator
    ? "Nothing here goes on until you decide or answer."
    : "Your steps that wait for an operator, or for your answer.";
  return h("div.page", heading("Approvals", lead), problems, list, rest);
}
