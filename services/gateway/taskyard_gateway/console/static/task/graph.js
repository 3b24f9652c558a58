// The plan as a graph, whose steps and edges light up as it runs.
import { fill, h, svg } from "../dom.js";
import { count, words } from "../format.js";
import { icon } from "../icons.js";
import { fractionOf, stateOf, subtitleOf, titleOf, undoOf } from "./labels.js";
import { layOut, spread } from "./layout.js";
import { toneOf } from "../parts.js";

const [STEP_HEIGHT, END_WIDTH, END_HEIGHT, PADDING] = [68, 64, 28, 20];
const MOVES = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Home: -Infinity, End: Infinity };

/** `choose` gets the id of a step that was picked. */
export function graph(choose) {
  const node = h("div.graph", { role: "group", "aria-label": "Plan. The arrow keys move between steps.", onkeydown });
  let [record, shape, drawn, current] = [];

  /** The graph is one stop for Tab, however many steps it has. */
  function makeCurrent(id) {
    current = id;
    for (const each of node.querySelectorAll(".step")) each.tabIndex = each.dataset.step === id ? 0 : -1;
  }

  function onkeydown(event) {
    if (!(event.key in MOVES)) return;
    event.preventDefault();
    const steps = [...node.querySelectorAll(".step")];
    steps[Math.max(0, Math.min(steps.length - 1, steps.indexOf(event.target) + MOVES[event.key]))].focus();
  }

  function update(latest = record) {
    record = latest;
    if (!record?.steps.size || !node.offsetWidth) return;
    const hadFocus = node.contains(document.activeElement);
    if (shape !== (shape = `${record.count} ${node.offsetWidth}`)) {
      drawn = draw();
      makeCurrent(current ?? record.steps.keys().next().value);
      if (hadFocus) node.querySelector('[tabindex="0"]').focus({ preventScroll: true });
    }
    light(drawn, record);
  }

  function draw() {
    const { layers, edges } = layOut([...record.steps.values()]);
    const room = node.offsetWidth - 2 * PADDING - 2;
    const down = room < 520;
    const inner = layers.length - 2;
    const width = down ? 150 : Math.max(160, Math.min(216, (room - 2 * END_WIDTH - 24 * (inner + 1)) / inner));
    const gap = down ? 30 : Math.max(24, Math.min(96, (room - 2 * END_WIDTH - width * inner) / (inner + 1)));
    const sizeOf = (each) =>
      each.end ? [END_WIDTH, END_HEIGHT] : each.step ? [width, STEP_HEIGHT] : down ? [8, STEP_HEIGHT] : [width, 8];
    const turned = (along, across) => (down ? [across, along] : [along, across]);
    const breadth = spread(layers, (each) => turned(...sizeOf(each))[1], 10);
    let length = -gap;
    for (const layer of layers) {
      const [from, to] = [length + gap, length + gap + turned(...sizeOf(layer[0]))[0]];
      for (const each of layer) Object.assign(each, { from, to });
      length = to;
    }
    for (const path of edges) {
      const curves = path.slice(1).map((next, index) => {
        const [a, b, middle] = [path[index].across, next.across, next.from - gap / 2];
        return `C${turned(middle, a)} ${turned(middle, b)} ${turned(next.from, b)}${next.lane ? `L${turned(next.to, b)}` : ""}`;
      });
      const [from, to] = [path[0].step, path.at(-1).step];
      const order = from && to && !to.needs.includes(from.id);
      const [cx, cy] = turned(path.at(-1).from - 1, path.at(-1).across);
      const line = svg("path", { d: `M${turned(path[0].to, path[0].across)}${curves.join("")}` });
      path.element = svg(
        "g.edge",
        { "data-from": from?.id, "data-to": to?.id, "data-order": order },
        line,
        svg("circle", { cx, cy, r: 3 }),
      );
    }
    const nodes = layers.flat().filter((each) => !each.lane);
    for (const each of nodes) {
      const [wide, tall] = sizeOf(each);
      const [left, top] = turned(each.from, each.across - (down ? wide : tall) / 2);
      const style = { left: `${left}px`, top: `${top}px`, width: `${wide}px`, height: `${tall}px` };
      const id = each.step?.id;
      const events = { onclick: () => choose(id), onfocus: () => makeCurrent(id) };
      each.element = each.step
        ? h("button.step", { type: "button", style, "data-step": id, ...events })
        : h("span.end", { style }, words(each.end));
    }
    const [wide, tall] = turned(length, breadth);
    const lines = svg(
      "svg",
      { width: wide, height: tall, "aria-hidden": "true" },
      edges.map((path) => path.element),
    );
    const more = record.count - record.steps.size;
    fill(
      node,
      h(
        "div.canvas",
        { style: { width: `${wide}px`, height: `${tall}px` } },
        lines,
        nodes.map((each) => each.element),
      ),
      more > 0 && h("p.quiet", `The graph leaves out ${count(more, "step")}. The timeline has all of them.`),
    );
    if (down) node.scrollLeft = (node.scrollWidth - node.clientWidth) / 2; // Its first step is in the middle.
    return { nodes, edges };
  }

  new ResizeObserver(() => requestAnimationFrame(() => update())).observe(node);
  return { node, update };
}

function light({ nodes, edges }, record) {
  for (const { step, end, element } of nodes) {
    if (step) lightStep(record.steps.get(step.id), element, record.notes);
    else {
      const status = end === "task" ? "completed" : record.finish?.status;
      Object.assign(element.dataset, { status, tone: toneOf(status) });
    }
  }
  for (const path of edges) {
    const [from, to] = [path[0], path.at(-1)].map((each) => toneOf(each.element.dataset.status));
    path.element.dataset.flow = from !== "good" || ["idle", "off"].includes(to) ? "" : to === "busy" ? "live" : "done";
  }
}

function lightStep(step, element, notes) {
  const [{ id, status }, undo, done] = [step, undoOf(step), fractionOf(step, notes)];
  const [title, subtitle, state] = [titleOf(step), subtitleOf(step, notes), stateOf(step)];
  const after = step.after.length > 0 && `after ${step.after.join(", ")}`;
  const label = [...new Set([title, id, subtitle, state, words(status), after])].filter(Boolean).join(", ");
  const tone = undo?.tone ?? toneOf(status);
  if (element.title === label && element.dataset.tone === tone) return;
  element.title = label;
  Object.assign(element.dataset, { status, tone, shape: step.kind });
  fill(
    element,
    icon(undo?.tone === "off" ? "undo" : tone),
    h("b", title),
    h("span.identity", h("code", id), h("small", state)),
    h("small.subtitle", subtitle),
    done != null && h("i.progress", { style: { width: `${100 * done}%` } }),
  );
}
