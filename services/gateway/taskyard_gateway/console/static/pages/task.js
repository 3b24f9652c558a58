// One task: its figures, plan, timeline, answer and events.
import { job, newId, request } from "../api.js";
import { fill, h, keyed, slot } from "../dom.js";
import { count, duration, moment, money } from "../format.js";
import { graph } from "../task/graph.js";
import { icon } from "../icons.js";
import { panels } from "../task/panels.js";
import { action, address, chip, data, facts, loading, notice, outsideLink, section, status } from "../parts.js";
import { timeline } from "../task/timeline.js";
import { ended, watch } from "../task/watch.js";

const EVENTS_A_PAGE = 500;

export function task({ me, query, signal }) {
  const id = query.get("id") ?? "";
  const owner = query.get("owner") === me.caller ? null : query.get("owner");
  const [title, actions, problems, figures, log] = [
    h("div", loading()),
    h("div.actions"),
    h("div"),
    h("div"),
    h("div.card.events"),
  ];
  const [showTitle, showActions, showFigures, showLog] = [slot(title), slot(actions), slot(figures), keyed(log)];
  const [parts, lanes] = [panels(me), timeline()];
  const plan = graph(lanes.open);
  const moreEvents = h("button.button.small", { type: "button", onclick: () => listEvents(EVENTS_A_PAGE) });
  const sections = {
    plan: section("Plan", h("div.card", plan.node)),
    timeline: section("Timeline", lanes.node),
    answer: section("Answer", parts.answer),
    events: h("details.section", { ontoggle: () => listEvents() }, h("summary", "Events"), log, moreEvents),
  };
  for (const each of Object.values(sections)) each.hidden = true;
  const link = (other) => other && h("a", { href: address("task", { id: other, owner }) }, other);
  const retryId = newId();
  let latest;
  let listedEvents = EVENTS_A_PAGE;

  function listEvents(more = 0) {
    if (!sections.events.open) return;
    const { start, events } = latest.record;
    showLog(
      events.slice(0, (listedEvents += more)),
      (event) => eventRow(event, start),
      (event) => event.seq,
    );
    moreEvents.hidden = events.length <= listedEvents;
    fill(moreEvents, `Show more of the ${count(events.length, "event")}`);
  }

  async function retry(force) {
    try {
      const result = await request(job(id, "retry"), {
        body: { force },
        headers: { "Idempotency-Key": `${retryId}${force ? "-forced" : ""}` },
      });
      location.hash = address("task", { id: result.task_id });
    } catch (error) {
      if (error.code !== "outcome_unknown") throw error;
      const again = action("button.button.small", "Retry anyway", problems, () => retry(true));
      fill(problems, notice("warn", h("p", error.message), again));
    }
  }

  function buttons({ result, record: { start, stop } }) {
    const thread = !owner && start?.thread_id;
    const unfinished = ["failed", "partial", "cancelled"].includes(result.status);
    return [
      result.trace_url && outsideLink(result.trace_url, "a.button", "Open in Jaeger", icon("outside")),
      thread && ended(result) && h("a.button", { href: address("ask", { thread, task: id }) }, "Follow up"),
      !ended(result) &&
        !stop &&
        action("button.button", "Cancel", problems, () => request(job(id), { method: "DELETE", query: { owner } })),
      // A retry runs as whoever asks for it, so it is its own caller's to make.
      unfinished && !owner && action("button.button.primary", "Retry", problems, () => retry(false)),
    ];
  }

  function summary({ result, record: { start, finish, scopes, revisions } }) {
    const spent = finish && result.spent;
    return h(
      "div.card",
      facts("figures", {
        "Queue time": duration(start.time - start.queued),
        "Run time": finish ? duration(finish.time - start.time) : "–",
        Cost: spent ? money(spent.usd) : "–",
        Tokens: spent ? spent.tokens.toLocaleString("en") : "–",
        Revisions: String(revisions),
      }),
      facts("facts", {
        Caller: start.caller,
        Started: moment(start.time),
        "Scopes used": scopes.size && [...scopes].map(chip),
        "Limited to": start.scopes?.length && start.scopes.at(-1).map(chip),
        Labels: start.labels && Object.entries(start.labels).map(([name, value]) => chip(`${name}=${value}`)),
        "Part of": link(start.parent?.task_id),
        "Retry of": link(start.retry_of),
        Trace: h("code", result.trace_id),
      }),
    );
  }

  function show(task) {
    const { record, result } = (latest = task);
    const { start } = record;
    const waiting = result?.waiting_for && !record.steps.size && `Waiting for the ${result.waiting_for}`;
    const own = result?.plan?.filter((step) => !step.workflow).length;
    showTitle([result?.status, !!start, waiting, record.steps.size], () => [
      h("h1", start?.text ?? (own ? `A plan of ${count(own, "step")}` : "Task")),
      h("p.actions", { role: "status" }, result && status(result.status), h("code", id), waiting),
    ]);
    showActions([result?.status, !!start, !!record.stop], () => result && buttons(task));
    parts.update(task);
    sections.answer.hidden = !task.tree && !task.draft;
    if (!start || !result) return;
    sections.timeline.hidden = sections.events.hidden = false;
    sections.plan.hidden = !record.steps.size;
    showFigures([record.scopes.size, record.revisions, !!record.finish, result.status], () => summary(task));
    plan.update(record);
    lanes.update(task);
    listEvents();
  }

  watch(id, owner, signal, show);
  const clock = setInterval(
    () => latest?.result && latest.record.start && !ended(latest.result) && lanes.update(latest),
    500,
  );
  signal.addEventListener("abort", () => clearInterval(clock));
  return h(
    "div.page",
    h("header.heading", title, actions),
    problems,
    parts.trouble,
    parts.asked,
    parts.waits, // Below the cards, which must not move when it changes.
    figures,
    Object.values(sections),
  );
}

function eventRow(event, start) {
  const name = h("b", event.type.replace("taskyard.", ""));
  const summary = h(
    "summary",
    h("span.quiet", `+${duration(Date.parse(event.time) - start.time)}`),
    name,
    event.data.step ?? event.data.name,
  );
  const row = h("details", { ontoggle: () => row.children.length === 1 && row.append(data(event.data)) }, summary);
  return row;
}
