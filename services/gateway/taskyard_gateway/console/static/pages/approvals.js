// The inbox: every step that waits for a person, oldest first.
import { job, poll, request } from "../api.js";
import { approvalCards } from "../approval.js";
import { fill, h, slot } from "../dom.js";
import { count } from "../format.js";
import { empty, failure, heading, loading } from "../parts.js";

const MOST_TASKS = 10;

export const waitingTasks = (me, signal) =>
  request("job", { query: { status: "waiting", owner: me.operator && "*" }, signal });

export function approvals({ me, signal, showWaiting }) {
  const [cards, problems, rest] = [h("div.stack"), h("div"), h("div", loading())];
  const [showCards, showProblem, showRest] = [approvalCards(cards, me, decided), slot(problems), slot(rest)];
  let [round, loaded] = [0, false];

  async function waitingIn({ task_id: id, caller, text }) {
    const result = await request(job(id), { query: { owner: caller }, signal }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    return (result?.approvals ?? []).map((approval) => ({
      approval,
      caller,
      text: approval.task_id === id ? text : null,
    }));
  }

  async function load() {
    const mine = ++round;
    const page = await waitingTasks(me, signal);
    const all = (await Promise.all(page.tasks.slice(-MOST_TASKS).reverse().map(waitingIn))).flat();
    if (mine !== round) return;
    // A parent repeats the approvals of its sub-task, which is younger, so its own copy comes last.
    const nameOf = ({ caller, approval }) => JSON.stringify([caller, approval.task_id, approval.step]);
    const waiting = [...Map.groupBy(all, nameOf).values()].map((copies) => copies.at(-1));
    showCards(waiting);
    showWaiting(page);
    loaded = true;
    const left = page.tasks.length - MOST_TASKS;
    showRest([waiting.length > 0, left, !!page.cursor], () => {
      if (left > 0)
        return h("p.quiet", `${page.cursor ? "Over " : ""}${count(left, "more task")} will show as these are decided.`);
      return (
        !waiting.length &&
        empty("approvals", "Nothing is waiting", "A step that needs a person's approval shows here before it runs.")
      );
    });
  }

  function decided() {
    load().catch(report);
  }

  function report(error) {
    showProblem(error?.message, () => error && failure(error));
    if (!loaded) fill(rest);
  }

  poll(signal, 3, load, report);
  const lead = me.operator ? "Nothing here runs until you allow it." : "Your steps that wait for an operator.";
  return h("div.page", heading("Approvals", lead), problems, cards, rest);
}
