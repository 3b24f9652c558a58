// The list of tasks, newest first. The auditor does the searching, and the address holds the filters.
import { poll, request } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { count } from "../format.js";
import { counted } from "../inbox/waiting.js";
import { action, address, empty, failure, heading, loading, notice } from "../parts.js";
import { amongMatching, amongSelected, confirmAndRun } from "../tasks/bulk.js";
import { filterBar, filtersIn } from "../tasks/filters.js";
import { taskRows } from "../tasks/rows.js";

const ROWS_A_PAGE = 50;
const MOST_A_REQUEST = 500;

export function tasks({ me, query, signal }) {
  const filters = filtersIn(query);
  const asked = () => ({ ...filters, owner: me.operator ? filters.owner || "*" : null });
  // Back finds here how many rows there were, which was the newest, how far down it was, and which link was followed.
  let place = history.state?.place;
  let { wanted = ROWS_A_PAGE, ceiling = null } = place ?? {};
  let [shown, round, reads, isTyping, isAllMatching] = [null, null, 0, false, false];

  const bar = filterBar(me, filters, signal, change);
  const rows = taskRows(me, { onSelect, onLabel: bar.addLabel });
  const [problems, report, nothing] = [h("div"), h("div", { tabindex: -1 }), h("div")];
  const [total, tally, refusal] = [h("span.quiet", { role: "status" }), h("b", { role: "status" }), h("div")];
  const [showProblem, showTotal, showNothing, showTally] = [problems, total, nothing, tally].map((node) => slot(node));
  const pagingProblem = h("div");
  const more = action(
    "button.button",
    "Load older tasks",
    pagingProblem,
    () => ((wanted = shown.length + ROWS_A_PAGE), read()),
  );
  const newer = action("button.button.small", "", pagingProblem, () => ((ceiling = null), read({ toNewest: true })));
  const widen = h(
    "button.button.small",
    { type: "button", onclick: () => showSelection(true) },
    "Select all that match",
  );
  const selection = h(
    "div.card.selection",
    { role: "group", "aria-label": "Selection" },
    refusal,
    h(
      "div.actions",
      tally,
      widen,
      h("span.grow"),
      action("button.button", "Retry…", refusal, () => act("retry")),
      action("button.button", "Cancel…", refusal, () => act("cancel")),
      h("button.button", { type: "button", onclick: rows.clear }, "Clear"),
    ),
  );

  function change(changes, typing) {
    const before = address("tasks", filters);
    Object.assign(filters, changes);
    if (address("tasks", filters) === before) return;
    // Back undoes a whole search, and not one letter of it.
    history[typing && isTyping ? "replaceState" : "pushState"](null, "", address("tasks", filters));
    [isTyping, wanted, ceiling, place] = [typing, ROWS_A_PAGE, null, null];
    rows.clear();
    restart();
  }

  function restart() {
    round?.abort();
    round = new AbortController();
    [shown, rows.node.ariaBusy, more.hidden, newer.hidden] = [null, "true", true, true];
    poll(AbortSignal.any([signal, round.signal]), 3, read, (error) => {
      if (error) showProblem(error.message, () => failure(error));
      // Rows that other filters found must not pass for these filters' answer.
      if (!error || shown) return;
      rows.show([]);
      for (const show of [showTotal, showNothing]) show(null, () => []);
    });
  }

  /** While someone reads, points or selects, new tasks wait behind a button and do not push the rows down. */
  const isInUse = () => scrollY > 0 || wanted > ROWS_A_PAGE || rows.chosen().length > 0 || rows.node.matches(":hover");

  /** Reads every row that is on show again, so the older ones stay up to date too. */
  async function read({ toNewest = false } = {}) {
    const own = ++reads;
    const list = (more) => request("job", { query: { ...asked(), ...more }, signal });
    const mustHold = () => shown?.length > 0 && isInUse() && !toNewest;
    if (mustHold()) ceiling ??= justAfter(shown[0].started_at);
    else if (shown && !isInUse()) ceiling = null;
    const [found, until] = [[], ceiling ?? filters.until];
    let [page, all] = [{}, null];
    do {
      const limit = Math.min(wanted - found.length, MOST_A_REQUEST);
      page = await list({ until, cursor: page.cursor, limit, count: !found.length });
      all ??= page.total;
      found.push(...page.tasks);
    } while (page.cursor && found.length < wanted);
    const above = ceiling ? await list({ since: ceiling, limit: 1, count: true }) : { total: 0 };
    if (own !== reads) return;
    if (!ceiling && mustHold()) return read();
    [shown, rows.node.ariaBusy, more.hidden, newer.hidden] = [found, null, !page.cursor, !above.total];
    fill(newer, `Show ${counted(above.total)} newer task${above.total === 1 ? "" : "s"}`);
    showProblem(page.is_behind, (is) => is && notice("warn", "The auditor is behind, so the latest may be missing."));
    draw(all);
  }

  function draw(all) {
    rows.show(shown);
    bar.offerCallers(shown.map((task) => task.caller));
    showSelection(isAllMatching);
    showTotal(
      [shown.length, all],
      ([n]) => n > 0 && (more.hidden ? count(n, "task") : `${n.toLocaleString("en")} of ${counted(all)} tasks`),
    );
    showNothing(!shown.length && address("tasks", filters), (where) => where && noTasks(where));
    if (!place) return;
    scrollTo(0, place.scroll);
    [...rows.node.querySelectorAll("a")].find((link) => link.hash === place.link)?.focus({ preventScroll: true });
    place = null;
  }

  function onSelect() {
    fill(refusal);
    showSelection(false);
  }

  function showSelection(all) {
    const chosen = rows.chosen().length;
    isAllMatching = all && chosen > 0;
    [selection.hidden, widen.hidden] = [!chosen, isAllMatching || more.hidden || chosen < shown?.length];
    showTally([isAllMatching, chosen], () =>
      isAllMatching ? "All that match" : `${chosen.toLocaleString("en")} selected`,
    );
  }

  async function act(name) {
    const found = await (isAllMatching
      ? amongMatching(name, asked(), me)
      : amongSelected(name, rows.chosen(), asked(), me));
    const outcome = !signal.aborted && (await confirmAndRun(name, found, me));
    if (!outcome) return;
    fill(report, outcome).focus();
    rows.clear();
    await read().catch(() => {}); // The next poll reports it.
  }

  // Tab would take a keyboard user through every later row first.
  rows.node.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.type !== "checkbox" || selection.hidden) return;
    event.preventDefault();
    selection.querySelector("button:not([hidden])").focus({ preventScroll: true });
  });

  function remember(event) {
    const link = event.target.closest?.("a")?.hash;
    const top = ceiling ?? (shown?.length && scrollY > 0 ? justAfter(shown[0].started_at) : null);
    if (shown) history.replaceState({ place: { wanted, ceiling: top, scroll: scrollY, link } }, "");
  }
  addEventListener("scrollend", remember, { signal });
  addEventListener("click", remember, { signal, capture: true });

  selection.hidden = true;
  showNothing("loading", loading);
  restart();
  const isOthers = !me.operator && !["", me.caller].includes(filters.owner);
  return h(
    "div.page.tasks",
    heading("Tasks", null, newer),
    bar.node,
    isOthers && notice("warn", "Only an operator can list other callers' tasks. These are your own."),
    problems,
    report,
    rows.node,
    nothing,
    pagingProblem,
    h("div.actions", total, h("span.grow"), more),
    selection,
  );
}

/** The next microsecond, which is how finely the mesh tells start times apart. */
function justAfter(time) {
  const micros = Number((/\.(\d+)/.exec(time)?.[1] ?? "").padEnd(6, "0").slice(3, 6)) + 1;
  const date = new Date(Date.parse(time) + Math.floor(micros / 1e3));
  return date.toISOString().replace("Z", `${String(micros % 1e3).padStart(3, "0")}Z`);
}

function noTasks(where) {
  const link = (page, text) => h("a", { href: address(page) }, text);
  if (where === address("tasks"))
    return empty("tasks", "No tasks yet", ["Tasks from every client show here. ", link("ask", "Run the first")]);
  return empty("tasks", "No tasks match", ["Words and ids match only whole. ", link("tasks", "Clear the filters")]);
}
