// One task: its figures, plan, timeline, answer and events.
import { job, newId, request } from "../api.js";
import { fill, h, keyed, slot } from "../dom.js";
import { count, duration, moment, money } from "../format.js";
import { graph } from "../graph.js";
import { icon } from "../icons.js";
import { panels } from "../panels.js";
import { action, address, chip, data, facts, loading, notice, outsideLink, section, status } from "../parts.js";
import { timeline } from "../timeline.js";
import { ended, watch } from "../watch.js";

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
  const sections = {
    plan: section("Plan", h("div.card", plan.node)),
    timeline: section("Timeline", lanes.node),
    answer: section("Answer", parts.answer),
    events: h("details.section", h("summary", "Events"), log),
  };
  for (const each of Object.values(sections)) each.hidden = true;
  const link = (other) => other && h("a", { href: address("task", { id: other, owner }) }, other);
  const retryId = newId();
  let latest;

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

  function buttons({ result, record: { start } }) {
    const thread = !owner && start?.thread_id;
    const unfinished = ["failed", "partial", "cancelled"].includes(result.status);
    return [
      result.trace_url && outsideLink(result.trace_url, "a.button", "Open in Jaeger", icon("outside")),
      thread && ended(result) && h("a.button", { href: address("ask", { thread, task: id }) }, "Follow up"),
      !ended(result) &&
        action("button.button", "Cancel", problems, () => request(job(id), { method: "DELETE", query: { owner } })),
      // A retry runs as whoever asks for it, so it is its own caller's to make.
      unfinished && !owner && action("button.button.primary", "Retry", problems, () => retry(false)),
    ];
  }

  function summary({ result, record: { start, finish, steps } }) {
    const scopes = new Set([...steps.values()].flatMap((step) => [...step.scopes]));
    const revisions = [...steps.values()]
      .flatMap((step) => step.notes)
      .filter(({ kind }) => kind.startsWith("Revision"));
    const spent = finish && result.spent;
    return h(
      "div.card",
      facts("figures", {
        "Queue time": duration(start.time - start.queued),
        "Run time": finish ? duration(finish.time - start.time) : "–",
        Cost: spent ? money(spent.usd) : "–",
        Tokens: spent ? spent.tokens.toLocaleString("en") : "–",
        Revisions: String(revisions.length),
      }),
      facts("facts", {
        Caller: start.caller,
        Started: moment(start.time),
        "Scopes used": scopes.size && [...scopes].map(chip),
        "Limited to": start.scopes?.length && start.scopes.at(-1).map(chip),
        "Part of": link(start.parent?.task_id),
        "Retry of": link(start.retry_of),
        Trace: h("code", result.trace_id),
      }),
    );
  }

  function show(task) {
    const { record, result } = (latest = task);
    const { start, events } = record;
    const waiting = result?.waiting_for && !record.steps.size && `Waiting for the ${result.waiting_for}`;
    showTitle([result?.status, !!start, waiting, record.steps.size], () => [
      h("h1", start?.text ?? (result?.plan?.length ? `A plan of ${count(result.plan.length, "step")}` : "Task")),
      h("p.actions", { role: "status" }, result && status(result.status), h("code", id), waiting),
    ]);
    showActions([result?.status, !!start], () => result && buttons(task));
    parts.update(task);
    sections.answer.hidden = !task.tree && !task.draft;
    if (!start || !result) return;
    sections.timeline.hidden = sections.events.hidden = false;
    sections.plan.hidden = !record.steps.size;
    showFigures([events.length, result.status], () => summary(task));
    plan.update(record);
    lanes.update(task);
    showLog(
      events,
      (event) => eventRow(event, start),
      (event) => event.seq,
    );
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
    parts.approvals,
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
    event.data.step,
  );
  const row = h("details", { ontoggle: () => row.children.length === 1 && row.append(data(event.data)) }, summary);
  return row;
}
