// A thread: type a task, watch it run, read the answer, and follow up.
import { poll, request } from "../api.js";
import { composer } from "../ask/composer.js";
import { turn } from "../ask/turn.js";
import { fill, h, keyed, slot } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { action, address, notice, status, when } from "../parts.js";

const TURNS_A_PAGE = 20;
const MOST_TURNS = 500;

export function ask({ me, query, signal }) {
  let thread = query.get("thread");
  // The auditor lists a thread's turns. The address names those that it may not have: a queued or a rejected one.
  let [ids, named] = [query.getAll("task"), query.getAll("task")];
  let [limit, isListed, justSent] = [TURNS_A_PAGE, false, null];
  const [turns, problems, suggestions, recent] = [h("div.turns"), h("div"), h("div.suggestions"), h("div.recent")];
  const [showTurns, showProblem] = [keyed(turns), slot(problems)];
  const writer = composer({ me, signal, thread: () => thread, onSent });
  const earlier = action("button.button.small", "Show earlier turns", problems, () => {
    limit = Math.min(limit + TURNS_A_PAGE, MOST_TURNS);
    return list();
  });
  const fresh = h("a.button.small", { href: address("ask") }, icon("ask"), "New thread");
  const page = h(
    "div.page.ask",
    h(
      "div.welcome",
      h("h1", "What should the mesh do?"),
      h("p", "Ask in plain words, or paste a task as JSON or YAML."),
    ),
    h("div.actions.thread-bar", h("h1", "Thread"), earlier, h("span.grow"), fresh),
    turns,
    problems,
    writer.node,
    suggestions,
    recent,
  );

  function draw() {
    const isBegun = ids.length > 0 || !!thread;
    page.classList.toggle("begun", isBegun);
    writer.box.placeholder = isBegun ? "Follow up…" : "Type a task…";
    showTurns(ids, (id) => turn(id, { me, signal, isNew: id === justSent, edit: writer.write, onThread }));
  }

  function onSent({ task_id: id, thread_id: own }) {
    // A task may name another thread, and that is then the one to show.
    if (own !== thread) [ids, named] = [[], []];
    [thread, justSent] = [own, id];
    [ids, named] = [ids, named].map((list) => [...new Set([...list, id])]);
    history.replaceState(null, "", address("ask", { thread, task: named.slice(-TURNS_A_PAGE) }));
    draw();
    turns.lastChild.scrollIntoView();
  }

  /** An address may name a task alone. A follow-up must then go to that task's thread. */
  function onThread(own) {
    if (thread) return;
    thread = own;
    writer.save();
    list().catch(() => {});
  }

  /** A follow-up acts on the thread's last turn, wherever that was sent from. So the page must show that turn. */
  async function list() {
    const asked = { thread, limit };
    if (!thread) return;
    const { tasks, cursor } = await request("console-api/turns", { query: asked, signal });
    if (asked.thread !== thread || asked.limit !== limit) return;
    const listed = tasks.map((task) => task.task_id).reverse();
    // A turn that is not listed stays after the one before it. With earlier turns left out, it may be among those.
    const merged = [...listed];
    for (const [index, id] of ids.entries()) {
      if (merged.includes(id)) continue;
      const isEarlier = ids.slice(index).some((later) => listed.includes(later)) || (!!cursor && id !== justSent);
      merged.splice(index ? merged.indexOf(ids[index - 1]) + 1 : isEarlier ? 0 : merged.length, 0, id);
    }
    [ids, earlier.hidden] = [merged, !cursor || limit === MOST_TURNS];
    draw();
    if (!isListed && !justSent) showLastTurn();
    isListed = true;
  }

  /** Turns grow as they load, so the last is held in sight until the reader does anything. */
  function showLastTurn() {
    const watcher = new ResizeObserver(() => turns.children.length > 1 && turns.lastChild.scrollIntoView());
    watcher.observe(turns);
    const stop = () => watcher.disconnect();
    for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, stop, { once: true, signal });
    signal.addEventListener("abort", stop);
  }

  function suggestion({ capability, text }) {
    function choose() {
      writer.write(text);
      writer.send();
    }
    return h("button.card", { type: "button", onclick: choose }, h("small", capability), text);
  }

  earlier.hidden = true;
  draw();
  if (query.get("text")) {
    writer.box.value = query.get("text");
    writer.save();
    // From here on it is a draft, and Back must not bring the link's text over it.
    history.replaceState(null, "", address("ask", { thread, task: named }));
  }
  const unlisted = (cause) => cause && notice("warn", `Turns that were sent from elsewhere may be missing. ${cause}`);
  poll(signal, 3, list, (error) => showProblem(error?.message, unlisted));
  if (!ids.length && !thread) {
    const missing = (node, what) => (error) => fill(node, h("p.quiet", `${what} cannot be listed. ${error.message}`));
    request("console-api/suggestions", { signal }).then(
      (found) => fill(suggestions, found.map(suggestion)),
      missing(suggestions, "Suggestions"),
    );
    request("console-api/threads", { signal }).then(
      (found) => fill(recent, found.length > 0 && [h("h2", "Recent threads"), h("ul.card", found.map(threadLink))]),
      missing(recent, "Recent threads"),
    );
  }
  return page;
}

function threadLink({ title, turns, last }) {
  const about = h("small", count(turns, "turn"), " · ", when(last.started_at));
  const href = address("ask", { thread: last.thread_id });
  return h("li", h("a", { href }, h("span.grow", title), about, status(last.status)));
}
