// One task: its figures, plan, timeline, answer and events, and what can be done with it.
import { fill, h, keyed, slot } from "../dom.js";
import { count, moment } from "../format.js";
import { icon } from "../icons.js";
import { action, address, empty, failure, loading, notice, outsideLink, section, status } from "../parts.js";
import { cancel, erase, followErasure } from "../task/actions/ending.js";
import { rerun, retry } from "../task/actions/rerun.js";
import { sendSignal, signalButton } from "../task/actions/signal.js";
import { events } from "../task/events.js";
import { graph } from "../task/graph.js";
import { panels } from "../task/panels.js";
import { summary } from "../task/summary.js";
import { timeline } from "../task/timeline.js";
import { ended, watch } from "../task/watch.js";

const CLOCK_MS = 1000;
const SEQUEL_MS = 3000;

export function task({ me, query, signal }) {
  const id = query.get("id") ?? "";
  const owner = query.get("owner") === me.caller ? null : query.get("owner");
  const page = h("div.page.task");
  let visit;

  /** After an erasure, nothing of what was drawn may stay. */
  function load(said) {
    visit?.abort();
    visit = new AbortController();
    const onErased = (erasure) => followErasure({ id, owner }, erasure, signal, load);
    fill(page, taskPage({ id, owner, me, said, onErased, signal: AbortSignal.any([signal, visit.signal]) }));
    if (said !== undefined) page.querySelector("h1").focus();
  }
  load();
  return page;
}

function taskPage({ id, owner, me, said, onErased, signal }) {
  const [title, state] = [h("h1", { tabindex: -1 }, "Task"), h("p.actions", { role: "status" }, loading())];
  const [actions, problems, figures, body] = [h("div.actions"), h("div", said), h("div"), h("div.stack")];
  const [showState, showActions, showFigures, showBody] = [slot(state), keyed(actions), slot(figures), slot(body)];
  const parts = panels(me);
  const answer = section("Answer", parts.answer);
  let latest, lanes, isAsking;
  const plan = graph((step) => lanes.open(step));
  const planned = section("Plan", h("div.card", plan.node));
  const button = (kind, label, work) => action(`button.button${kind}`, label, problems, work);

  const BUTTONS = {
    trace: () => outsideLink(latest.result.trace_url, "a.button", "Open in Jaeger", icon("outside")),
    thread: () => h("a.button", { href: address("ask", { thread: latest.record.start.thread_id, task: id }) }, "Follow up"),
    again: () => h("a.button", { href: address("ask", { text: latest.record.start.text }) }, "Ask again"),
    signal: () =>
      button("", "Signal", async () => {
        const name = await sendSignal(latest);
        fill(problems, name && notice("good", `The signal ${name} was sent.`));
      }),
    cancel: () => button("", "Cancel", async () => (await cancel(latest)) && title.focus({ preventScroll: true })),
    erase: () =>
      button("", "Erase", async () => {
        const done = await erase(latest);
        if (done) onErased(done);
      }),
    retry: () => button(".primary", "Retry", () => retry(latest)),
  };

  /** A retry runs as whoever asks for it, so that and a follow-up are its own caller's to make. */
  function offered({ result, sequels, record: { start, stop, count: steps } }) {
    const [isOver, isMine] = [ended(result), !owner];
    const wanted = {
      trace: result.trace_url,
      signal: !isOver && !stop,
      cancel: !isOver && !stop,
      erase: sequels?.can_erase && !result.erased,
      thread: isOver && isMine && start?.thread_id,
      again: isMine && start?.text && !steps && ["failed", "cancelled"].includes(result.status) && sequels?.can_retry === false,
      retry: isMine && sequels?.can_retry,
    };
    return Object.keys(wanted).filter((name) => wanted[name]);
  }

  function stepActions({ row, pause }) {
    const problem = h("div");
    const canRerun = !owner && latest.sequels?.can_rerun && !row.parent && !row.undoes && row.kind !== "model";
    return [
      row.pause && signalButton(latest, pause),
      canRerun && action("button.button.small", [icon("undo"), "Rerun from here"], problem, () => rerun(latest, row.id)),
      canRerun && problem,
    ];
  }

  /** What came after a finished task is asked for again while one of those is under way, since it bars another. */
  async function askForSequels() {
    isAsking = true;
    try {
      latest.sequels = await latest.read("sequels");
      latest.redraw();
      if (latest.sequels.later.every(ended)) return;
    } catch (error) {
      if (signal.aborted) return;
      if (!error.passing) return fill(problems, failure(error));
    }
    setTimeout(() => signal.aborted || askForSequels(), SEQUEL_MS);
  }

  function drawBody({ result: { erased } }) {
    if (erased) return h("div.card", empty("off", "Its content was erased", `${erased.by} erased it on ${moment(erased.at)}. The audit keeps what ran.`));
    lanes = timeline(latest, stepActions);
    return [planned, section("Timeline", lanes.node), answer, events(latest)];
  }

  function show(task) {
    const { record, result, sequels } = (latest = task);
    const waiting = result?.waiting_for && !record.count && `Waiting for the ${result.waiting_for}`;
    if (title.textContent !== titleOf(task)) fill(title, titleOf(task));
    showState([result?.status, waiting], () => [result && status(result.status), h("code", id), waiting]);
    const hadFocus = actions.contains(document.activeElement);
    showActions(result ? offered(task) : [], (name) => BUTTONS[name]());
    // The button that had the focus may be gone, as Signal is once the task has ended.
    if (hadFocus && !actions.contains(document.activeElement)) title.focus({ preventScroll: true });
    parts.update(task);
    answer.hidden = !task.tree && !task.draft;
    planned.hidden = !record.count;
    if (!record.start) return showBody(!!task.tree && "rejected", (isRejected) => isRejected && answer);
    showBody("begun", () => drawBody(task));
    showFigures([record.scopes, record.revisions, record.counts.subtasks, result.status, result.spent, sequels], () => summary(task));
    plan.update(record);
    if (record.finish && !isAsking) askForSequels();
  }

  watch(id, owner, signal, show);
  const clock = setInterval(() => latest?.record.start && !ended(latest.result) && latest.redraw(), CLOCK_MS);
  signal.addEventListener("abort", () => clearInterval(clock));
  // The waits are below the cards, which must not move when those change.
  return [h("header.heading", h("div", title, state), actions), problems, parts.trouble, parts.asked, parts.waits, figures, body];
}

function titleOf({ result, record: { start, count: steps } }) {
  if (result?.erased) return "An erased task";
  return start?.text ?? start?.template ?? (steps ? `A plan of ${count(steps, "step")}` : "Task");
}
