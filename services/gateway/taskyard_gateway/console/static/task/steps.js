// A list of steps as lanes that open: the plan's, a loop's items, a workflow's calls, or the undos. It comes in pages.
import { h, keyed, slot } from "../dom.js";
import { words } from "../format.js";
import { icon } from "../icons.js";
import { failure, toneOf } from "../parts.js";
import { allIn, nameOf, number, stateOf, subtitleOf, titleOf } from "./labels.js";
import { extentOf, lane } from "./lanes.js";
import { pager } from "./pager.js";
import { onChange, reader } from "./watch.js";

const ORDER = "failed caught waiting running pending completed reused cancelled skipped dropped not_taken planned".split(" ");
const FEW = 8;

/**
 * `part` and `step` name the list in the task's outline, and `noun` names it on the page. `first` gives its first page
 * if the overview has that. `status` is the filter to begin with. `detailOf` draws a step that is opened.
 */
export function stepList(task, { part, step, noun, first, status = null, detailOf }) {
  const [filters, list, problem] = [h("div.tally", { role: "group", "aria-label": `Filter ${noun}` }), h("div.lanes"), h("div")];
  const pages = pager(noun, (to) => choose(status, to));
  const node = h("div.steps", filters, problem, list, pages.node);
  const [showFilters, showRows, showProblem] = [keyed(filters), keyed(list), slot(problem)];
  const lanes = new WeakMap();
  let [offset, page] = [0];
  const isFirst = () => first && !status && !offset;
  const refresh = reader(
    task,
    node,
    () => (isFirst() ? null : [part, { step, status, offset }]),
    (reply, error) => {
      showProblem(error?.message, () => error && failure(error));
      page = reply ?? page;
      draw();
    },
  );

  function choose(...chosen) {
    [status, offset] = chosen;
    draw();
    refresh();
  }

  function filter(name) {
    const tone = name && toneOf(name);
    const onclick = () => choose(name, 0);
    return h("button", { type: "button", "data-tone": tone, onclick }, name && h("i"), name ? words(name) : "All", " ", h("b"));
  }

  function row({ id, depth = 0 }) {
    const [own, body] = [lane(), h("div")];
    const node = h("details", { "data-step": id, ontoggle: draw }, h("summary.lane", own.cells, icon("open")), body);
    node.firstChild.style.setProperty("--depth", depth);
    lanes.set(node, { ...own, showDetail: slot(body) });
    return node;
  }

  function draw() {
    if (isFirst()) page = first();
    if (!page) return;
    const { rows, tally } = page;
    const names = [null, ...ORDER.filter((name) => tally[name] || name === status)];
    filters.hidden = !step && !status && allIn(tally) <= FEW;
    showFilters(names, filter);
    for (const [index, name] of names.entries()) {
      filters.children[index].ariaPressed = String(name === status);
      filters.children[index].lastChild.textContent = number(name ? (tally[name] ?? 0) : allIn(tally));
    }
    showRows(rows, row, (each) => each.id);
    const extent = extentOf(task.record);
    for (const [index, each] of rows.entries()) {
      const subtitle = subtitleOf(each, task.record.notes);
      const shown = { ...each, title: titleOf(each), id: nameOf(each), subtitle, state: stateOf(each) };
      const [{ open: isOpen }, own] = [list.children[index], lanes.get(list.children[index])];
      own.update(shown, extent);
      own.showDetail([isOpen, each.has_parts_below], () => isOpen && detailOf(each));
    }
    pages.update(page);
  }

  /** Opens a step of the first page, and moves the focus to it. */
  function open(id) {
    choose(null, 0);
    const found = [...list.children].find((each) => each.dataset.step === id);
    found.open = true;
    found.firstChild.focus();
  }

  onChange(task, node, draw);
  choose(status, 0);
  return { node, open };
}
