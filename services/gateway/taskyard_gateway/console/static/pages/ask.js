// A thread: type a task, watch it run, read the answer, and follow up.
import { job, newId, parse, Problem, request } from "../api.js";
import { stepDetail, versionOf } from "../task/detail.js";
import { fill, h, slot } from "../dom.js";
import { count, duration, money } from "../format.js";
import { graph } from "../task/graph.js";
import { icon } from "../icons.js";
import { panels } from "../task/panels.js";
import { action, address, failure, status } from "../parts.js";
import { ended, watch } from "../task/watch.js";

const MOST_SUGGESTIONS = 4;

export function ask({ me, query, signal }) {
  let thread = query.get("thread") ?? newId();
  const ids = query.getAll("task");
  const turns = h(
    "div.turns",
    ids.map((id) => turn(id, null, me, signal)),
  );
  const [problems, suggestions] = [h("div"), h("div.suggestions")];
  const box = h(
    "textarea",
    { "aria-label": "Task", rows: 1, autofocus: true, onkeydown: sendOnEnter },
    query.get("text"),
  );
  const button = action("button.button.primary.send", icon("send"), problems, submit);
  button.ariaLabel = "Run";
  const page = h(
    "div.page.ask",
    h("div.welcome", h("h1", "What should the mesh do?"), h("p", "Ask in plain words, or paste a task as JSON.")),
    turns,
    h("div.dock", problems, h("div.composer", box, button)),
    suggestions,
  );
  let unsent = {};

  function sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    button.click();
  }

  async function submit() {
    const text = box.value.trim();
    if (!text) return;
    // The same words keep their id until they are taken, so sending them again cannot run them twice.
    if (unsent.text !== text) unsent = { text, id: newId() };
    const body = taskOf(text, { task_id: unsent.id, thread_id: thread });
    const result = await request("job", { body, signal });
    [box.value, unsent, thread] = ["", {}, body.thread_id ?? thread];
    ids.push(result.task_id);
    history.replaceState(
      null,
      "",
      `#/ask?${new URLSearchParams([["thread", thread], ...ids.map((id) => ["task", id])])}`,
    );
    turns.append(turn(result.task_id, body.text, me, signal));
    arrange();
    turns.lastChild.scrollIntoView();
    box.focus({ preventScroll: true });
  }

  function arrange() {
    page.classList.toggle("begun", ids.length > 0);
    box.placeholder = ids.length ? "Follow up…" : "Type a task…";
  }

  function suggest({ examples: [text], capabilities: [name] }) {
    function choose() {
      box.value = text;
      button.click();
    }
    return h("button.card", { type: "button", onclick: choose }, h("small", name), text);
  }

  arrange();
  if (!ids.length) {
    request("tool", { signal }).then(
      ({ tools }) => fill(suggestions, samples(tools).map(suggest)),
      (error) => fill(suggestions, failure(error)),
    );
  }
  return page;
}

function taskOf(text, defaults) {
  if (!text.startsWith("{")) return { text, ...defaults };
  let task;
  try {
    task = parse(text);
  } catch (error) {
    throw new Problem(`A task that starts with { must be JSON. ${error.message}`);
  }
  const given = Object.keys(task).map((name) => name.toLowerCase().replace(/[_-]/g, ""));
  const missing = Object.entries(defaults).filter(([name]) => !given.includes(name.replace("_", "")));
  return { ...task, ...Object.fromEntries(missing) };
}

/** Harmless tools that have examples, from each agent in turn. */
function samples(tools) {
  const safe = tools.filter(
    (tool) => tool.risk === "low" && tool.idempotent && tool.text === "match" && tool.examples.length,
  );
  const distinct = [...Map.groupBy(safe, (tool) => tool.capabilities[0]).values()].map(([tool]) => tool);
  const ranked = [...Map.groupBy(distinct, (tool) => tool.agent).values()].flatMap((own) => [...own.entries()]);
  return ranked
    .sort(([a], [b]) => a - b)
    .slice(0, MOST_SUGGESTIONS)
    .map(([, tool]) => tool);
}

function turn(id, text, me, signal) {
  const [title, state, cost, problems, detail] = [
    h("h2", text),
    h("span", { role: "status" }),
    h("span.quiet"),
    h("div"),
    h("div"),
  ];
  const [showState, showDetail] = [slot(state), slot(detail)];
  const cancel = action("button.button.small", "Cancel", problems, () => request(job(id), { method: "DELETE" }));
  const parts = panels(me);
  let task, chosen;
  const plan = graph((step) => {
    chosen = step === chosen ? null : step;
    show(task);
  });
  const card = h("div.card", { hidden: true }, plan.node, detail);

  function show(latest) {
    const { record, result } = (task = latest);
    if (!text) fill(title, record.start?.text ?? `Task ${id}`);
    showState(result?.status, (name) => name && status(name));
    if (ended(result)) {
      fill(
        cost,
        [count(result.plan.length, "step"), duration(result.spent.seconds * 1e3), money(result.spent.usd)].join(" · "),
      );
    } else fill(cost, result?.waiting_for && !record.steps.size && `Waiting for the ${result.waiting_for}`);
    cancel.hidden = !result || ended(result) || !!record.stop;
    card.hidden = !record.steps.size;
    plan.update(record);
    const step = record.steps.get(chosen);
    showDetail(versionOf(step), () => step && stepDetail(step, task));
    parts.update(task);
  }

  watch(id, null, signal, show);
  const details = h("a.button.small", { href: address("task", { id }) }, "Timeline", icon("open"));
  const header = h("header", title, h("div.actions", state, cost, h("span.grow"), cancel, details));
  return h("article.turn", header, problems, parts.trouble, card, parts.asked, parts.waits, parts.answer);
}
