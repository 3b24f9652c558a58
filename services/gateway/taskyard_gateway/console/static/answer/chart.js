// A Result's chart artifact, drawn as SVG with a line for each series.
import { fill, h, svg } from "../dom.js";

const [HEIGHT, TOP, BOTTOM] = [190, 10, 26];
const COLOURS = 6;
const figure = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 7 }) ?? "–";
const isPoint = (value) => typeof value === "number";

export const isDrawable = ({ kind, rows = [] }) =>
  kind === "chart" && rows.length > 1 && rows.some((row) => row.slice(1).some((value) => numberOf(value) !== null));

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

/** A value that is missing leaves a gap in its line. One that is too large to be a JavaScript number is rounded. */
const numberOf = (value) => (isPoint(value) ? value : value?.rawJSON ? Number(value.rawJSON) : null);

export function chart({ title, unit = "", columns, rows }) {
  const labels = rows.map(([label]) => String(label?.rawJSON ?? label));
  const lines = columns.slice(1).map((name, line) => ({ name, values: rows.map((row) => numberOf(row[line + 1])) }));
  const last = labels.length - 1;
  const ticks = ticksOf(lines.flatMap(({ values }) => values.filter(isPoint)));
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
      dot.setAttribute("visibility", isPoint(lines[line].values[at]) ? "visible" : "hidden");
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
    const paths = lines.map(({ values }) =>
      values.map((value, at) => (isPoint(value) ? `${isPoint(values[at - 1]) ? "L" : "M"}${x(at)},${y(value)}` : "")).join(""),
    );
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
      lines.length === 1 && lines[0].values.every(isPoint) && svg("path.area", { d: `${paths[0]}V${HEIGHT - BOTTOM}H${left}z` }),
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
