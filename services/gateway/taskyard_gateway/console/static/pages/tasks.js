// The list of tasks, newest first.
import { poll, request } from "../api.js";
import { fill, h, keyed, slot } from "../dom.js";
import { count, duration, relative, words } from "../format.js";
import { action, address, empty, failure, heading, loading, status, table, when } from "../parts.js";

const STATUSES = ["running", "waiting", "completed", "partial", "failed", "cancelled", "needs_input", "planned"];
const AGES = [
  ["", "Any time"],
  ["1h", "Last hour"],
  ["24h", "Last day"],
  ["7d", "Last week"],
];

export function tasks({ me, query, signal }) {
  const select = (name, label, options) =>
    h(
      "select",
      { name, "aria-label": label, onchange: restart },
      options.map(([value, text]) => h("option", { value, selected: value === query.get(name) }, text)),
    );
  const search = h("input", {
    type: "search",
    placeholder: "Search text, id or caller",
    "aria-label": "Search",
    value: query.get("search"),
    oninput: draw,
  });
  const filters = [
    select("status", "Status", [["", "Any status"], ...STATUSES.map((name) => [name, words(name)])]),
    select("since", "Started", AGES),
    ...(me.operator
      ? [
          select("owner", "Caller", [
            ["*", "All callers"],
            [me.caller, "Mine"],
          ]),
        ]
      : []),
  ];
  const chosen = () => Object.fromEntries(filters.map(({ name, value }) => [name, value]));
  const [rows, problems, nothing, total] = [h("tbody"), h("div"), h("div", loading()), h("span.quiet")];
  const [showRows, showProblem] = [keyed(rows), slot(problems)];
  const list = table(["Task", "Status", "Caller", "Started", "Took"], rows);
  const more = action("button.button", "Load older tasks", problems, () => load(cursor));
  let found, cursor, paged, round;

  function restart() {
    round?.abort();
    round = new AbortController();
    [found, cursor, paged, list.hidden, more.hidden] = [null, null, false, true, true];
    fill(nothing, loading());
    fill(total);
    // Once older pages are there, a refresh would pull the list from under its reader.
    poll(
      AbortSignal.any([signal, round.signal]),
      3,
      async () => paged || load(),
      (error) => {
        showProblem(error?.message, () => error && failure(error));
        if (!found) fill(nothing);
      },
    );
  }

  async function load(from) {
    const page = await request("job", {
      query: { ...chosen(), cursor: from },
      signal: AbortSignal.any([signal, round.signal]),
    });
    if (paged && !from) return;
    [found, cursor, paged] = [from ? [...found, ...page.tasks] : page.tasks, page.cursor, !!from];
    draw();
  }

  function draw() {
    if (!found) return;
    history.replaceState(null, "", address("tasks", { ...chosen(), search: search.value }));
    const wanted = search.value.trim().toLowerCase();
    const shown = found.filter((task) =>
      [task.text, task.task_id, task.caller].join("\n").toLowerCase().includes(wanted),
    );
    showRows(shown, row, (task) => JSON.stringify([task, relative(task.started_at)]));
    [list.hidden, more.hidden] = [!shown.length, !cursor];
    fill(
      total,
      found.length > 0 &&
        (wanted ? `${shown.length} of ` : "") + count(found.length, "task") + (cursor ? " loaded" : ""),
    );
    if (shown.length) fill(nothing);
    else if (wanted || chosen().status || chosen().since)
      fill(
        nothing,
        empty(
          "tasks",
          "No tasks match",
          cursor ? "The search covers only the tasks that are loaded." : "Try wider filters.",
        ),
      );
    else
      fill(
        nothing,
        empty("tasks", "No tasks yet", [
          "Tasks from every client show here. ",
          h("a", { href: address("ask") }, "Run the first"),
        ]),
      );
  }

  function row({ task_id: id, caller, text, started_at: started, finished_at: finished, status: state }) {
    const href = address("task", { id, owner: caller === me.caller ? null : caller });
    return h(
      "tr",
      h("td.main", h("a", { href }, text ?? h("code", id))),
      h("td", status(state)),
      h("td.wide", caller),
      h("td.wide", when(started)),
      h("td.wide", finished ? duration(Date.parse(finished) - Date.parse(started)) : "–"),
    );
  }

  restart();
  return h(
    "div.page.tasks",
    heading("Tasks"),
    h("div.filters", search, filters),
    problems,
    list,
    nothing,
    h("div.actions", total, h("span.grow"), more),
  );
}
