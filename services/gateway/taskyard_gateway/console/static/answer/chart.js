// An answer's Mermaid chart, drawn as SVG.
import { fill, h, svg } from "../dom.js";

const [HEIGHT, TOP, BOTTOM] = [190, 10, 26];
const COLOURS = 6;
const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 7 });
const normalized = (text) => text.replace(/[^\p{L}\p{N}]/gu, "");

/** Null unless `code` is a line chart as the planner writes them. */
export function chartOf(code, artifacts) {
  const field = (pattern) => code.match(pattern)?.[1];
  const title = field(/^\s*xychart-beta\s+title "(.*)"$/m);
  const labels = field(/^\s*x-axis \["(.*)"\]$/m)?.split('", "');
  const lines = [...code.matchAll(/^\s*line (?:"(.*)" )?\[(.*)\]$/gm)].map(([, name, values]) => ({
    name,
    values: values.split(",").map(Number),
  }));
  if (!title || !(labels?.length > 1) || lines.length === 0) return null;
  if (!lines.every(({ values }) => values.length === labels.length && values.every((value) => Math.abs(value) < 1e30)))
    return null;
  // The Markdown has at most 30 points, and the artifact has all of them.
  const whole = artifacts.filter(
    ({ kind, title: name, rows }) =>
      kind === "chart" &&
      normalized(name) === normalized(title) &&
      lines.every(
        ({ values }, line) =>
          rows?.[0][line + 1] === values[0] &&
          rows.at(-1)[line + 1] === values.at(-1) &&
          rows.every((row) => typeof row[line + 1] === "number"),
      ),
  );
  const rows = whole.length === 1 ? whole[0].rows : null;
  return chart(
    title,
    field(/^\s*y-axis "(.*)"/m) ?? "",
    rows ? rows.map(([label]) => String(label)) : labels,
    lines.map(({ name, values }, line) => ({ name, values: rows ? rows.map((row) => row[line + 1]) : values })),
  );
}

/** Round numbers that enclose the values. */
function ticksOf(values) {
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((one, other) => pick(one, other)));
  const rough = Math.max(high - low || Math.abs(low) / 10 || 1, Math.abs(low) / 1e9, 1e-20) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 2.5, 5].find((each) => each * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(2, Math.ceil(high / step) - first + 1) }, (_, index) => (first + index) * step);
}

/** The attributes that give a line its colour, and its dashes once the colours have run out. */
const look = (line) => ({ "data-colour": line % COLOURS, "data-dashes": Math.floor(line / COLOURS) % 4 });

function chart(title, unit, labels, lines) {
  const last = labels.length - 1;
  const ticks = ticksOf(lines.flatMap(({ values }) => values));
  const left = 14 + 6.5 * Math.max(...ticks.map((tick) => figure(tick).length));
  const readout = h("output");
  const legend = h("ul.lines", { "aria-live": "polite" });
  const name = `${title}, ${labels.length} points. The arrow keys read them.`;
  const plot = svg("svg", { height: HEIGHT, tabindex: 0, role: "img", "aria-label": name });
  const rule = svg("line.rule", { y1: TOP, y2: HEIGHT - BOTTOM });
  const dots = lines.map((_, line) => svg("circle.dot", { r: 4, ...look(line) }));
  const key = (line) => svg("svg", { "aria-hidden": "true" }, svg("path.line", { d: "M0,5H18", ...look(line) }));
  let [right, at] = [0, last];
  const x = (index) => left + ((right - left) * index) / last;
  const y = (value) => TOP + ((HEIGHT - TOP - BOTTOM) * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0]);

  function point(index) {
    at = Math.max(0, Math.min(last, Math.round(index)));
    for (const end of ["x1", "x2"]) rule.setAttribute(end, x(at));
    for (const [line, dot] of dots.entries()) {
      dot.setAttribute("cx", x(at));
      dot.setAttribute("cy", y(lines[line].values[at]));
    }
    const figures = lines.map(({ values }) => h("b", figure(values[at])));
    if (lines.length === 1) return fill(readout, h("span", labels[at]), " ", figures[0], " ", h("span", unit));
    fill(readout, h("span", `${labels[at]}, ${unit}`));
    fill(
      legend,
      lines.map(({ name }, line) => h("li", key(line), name ?? "", figures[line])),
    );
  }

  function draw() {
    right = plot.clientWidth - 6;
    if (right < left) return;
    const paths = lines.map(({ values }) => `M${values.map((value, index) => [x(index), y(value)]).join("L")}`);
    const gaps = Math.max(1, Math.min(last, Math.floor(right / 170)));
    const labelled = Array.from({ length: gaps + 1 }, (_, index) => Math.round((index * last) / gaps));
    const anchor = (index) => (index === 0 ? "start" : index === last ? "end" : "middle");
    fill(
      plot,
      ticks.map((tick) => [
        svg("line.grid", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 10, y: y(tick) + 4, "text-anchor": "end" }, figure(tick)),
      ]),
      labelled.map((index) =>
        svg("text", { x: x(index), y: HEIGHT - 5, "text-anchor": anchor(index) }, labels[index].slice(0, 20)),
      ),
      lines.length === 1 && svg("path.area", { d: `${paths[0]}V${HEIGHT - BOTTOM}H${left}z` }),
      paths.map((d, line) => svg("path.line", { d, ...look(line) })),
      rule,
      dots,
    );
    point(at);
  }

  plot.addEventListener("pointermove", ({ clientX }) =>
    point(((clientX - plot.getBoundingClientRect().left - left) / (right - left)) * last),
  );
  plot.addEventListener("pointerleave", () => point(last));
  plot.addEventListener("keydown", (event) => {
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    point(to);
  });
  const node = h("figure.chart", h("figcaption", h("b", title), readout), plot, lines.length > 1 && legend);
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(node);
  return node;
}
