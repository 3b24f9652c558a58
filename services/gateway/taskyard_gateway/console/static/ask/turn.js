// One turn of a thread: what was asked, how it stands, its plan and its answer.
import { job, request } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { count, duration, money, words } from "../format.js";
import { icon } from "../icons.js";
import { action, address, badge, notice, status } from "../parts.js";
import { kept } from "../session.js";
import { stepDetail, versionOf } from "../task/detail.js";
import { graph } from "../task/graph.js";
import { panels } from "../task/panels.js";
import { ended, watch } from "../task/watch.js";

const ANNOUNCED_CHARS = 600;
const WAITS = { timer: "a timer", code: "a replica that has its code", queue: "its turn in a queue" };

/** `{text, warning}` for a task that this tab sent. The mesh keeps no copy of JSON as it was typed. */
export const typed = (me, id) => kept("typed", me.caller, id);

/** `edit` gets the text to send again, and `onThread` the task's thread. A turn that `isNew` has only just been sent. */
export function turn(id, { me, signal, isNew, edit, onThread }) {
  const [title, state, cost, source, problems] = [h("h2"), h("span"), h("span.quiet"), h("div"), h("div")];
  const [detail, steps, announcement] = [h("div"), h("span"), h("p.unseen", { role: "status" })];
  const [showState, showDetail, showSource, announce] = [slot(state), slot(detail), slot(source), slot(announcement)];
  const cancel = action("button.button.small", "Cancel", problems, () => request(job(id), { method: "DELETE" }));
  const again = h("button.button.small", { type: "button", onclick: () => edit(text) }, "Edit");
  const parts = panels(me);
  let task, chosen, text;
  let isFollowed = isNew;
  const plan = graph((step) => {
    chosen = step === chosen ? null : step;
    show(task);
  });
  // On a phone, an open graph would push the answer out of sight.
  const open = matchMedia("(min-width: 761px)").matches;
  const card = h("details.card.fold", { open }, h("summary", icon("open"), steps), plan.node, detail);

  function show(latest) {
    const { record, result, error } = (task = latest);
    if (result?.erased) typed(me, id).set(null);
    const sent = typed(me, id).get();
    const said = record?.start?.text;
    const isCode = !!sent && !said && /^[{[`]|\n/.test(sent.text);
    text = sent?.text ?? said;
    fill(title, said ?? (isCode || !sent ? titleOf(record) : sent.text));
    showSource([isCode, sent?.warning], () => [
      isCode && h("details.fold", h("summary", icon("open"), "As typed"), h("pre.data", { tabindex: 0 }, text)),
      sent?.warning && notice("warn", sent.warning),
    ]);
    const isQueued = result ? result.waiting_for === "planner" && !record.start : isNew && !error;
    showState(isQueued || result?.status, () => (isQueued ? badge("hold", "Queued") : result && status(result.status)));
    const spent = ended(result) && [duration(result.spent.seconds * 1e3), money(result.spent.usd)].join(" · ");
    const awaited = isQueued ? "Waiting for a planner to take it" : waitOf(result);
    fill(cost, spent || awaited);
    [cancel.hidden, again.hidden] = [!result || ended(result) || !!record.stop, !text || !!result?.erased];
    card.hidden = !record?.steps.size;
    if (!result && !error) return;
    fill(steps, count(record.count, "step"));
    plan.update(record);
    const step = record.steps.get(chosen);
    showDetail(versionOf(step), () => step && stepDetail(step, task));
    parts.update(task);
    if (record.start?.thread_id) onThread(record.start.thread_id);
    // A turn that had ended before the page opened is no news.
    isFollowed ||= !!result && !ended(result);
    if (isFollowed && result) announce(result.status, spoken);
  }

  function spoken(name) {
    const blocks = [...parts.answer.querySelectorAll(".prose > *")].map((block) => block.innerText);
    return `${words(name)}. ${ended(task.result) ? blocks.join(" ").slice(0, ANNOUNCED_CHARS) : ""}`;
  }

  show({});
  watch(id, null, signal, show);
  const details = h("a.button.small", { href: address("task", { id }) }, "Timeline", icon("open"));
  const buttons = h("div.actions", cancel, again, details);
  const header = h("header", title, h("div.actions", state, cost, h("span.grow"), buttons));
  const body = [source, problems, parts.trouble, card, parts.asked, parts.waits, parts.answer];
  return h("article.turn", header, body, announcement);
}

/** A task that has no words goes by what its steps call. */
function titleOf(record) {
  const calls = [...(record?.steps.values() ?? [])].filter(({ kind }) => ["tool", "workflow", "loop"].includes(kind));
  const names = [...new Set(calls.map((step) => step.name).filter(Boolean))];
  return names.length ? names.slice(0, 5).join(", ") + (names.length > 5 ? ", …" : "") : "Task";
}

function waitOf(result) {
  const name = result?.waiting_for;
  if (!name) return null;
  if (name.startsWith("signal:")) return `Waiting for the signal ${name.slice("signal:".length)}`;
  return `Waiting for ${Object.hasOwn(WAITS, name) ? WAITS[name] : `the ${name}`}`;
}
