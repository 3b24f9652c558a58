// An answer's Mermaid chart, drawn as SVG.
import { fill, h, svg } from "./dom.js";

const [HEIGHT, TOP, BOTTOM] = [190, 10, 26];
const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 7 });
const normalized = (text) => text.replace(/[^\p{L}\p{N}]/gu, "");

/** Null unless `code` is a line chart as the planner writes them. */
export function chartOf(code, artifacts) {
  const field = (pattern) => code.match(pattern)?.[1];
  const title = field(/^\s*xychart-beta\s+title "(.*)"$/m);
  const labels = field(/^\s*x-axis \["(.*)"\]$/m)?.split('", "');
  const values = field(/^\s*line \[(.*)\]$/m)
    ?.split(",")
    .map(Number);
  if (!title || !(values?.length > 1) || labels?.length !== values.length) return null;
  if (!values.every((value) => Math.abs(value) < 1e30)) return null;
  // The Markdown has at most 30 points, and the artifact has all of them.
  const whole = artifacts.filter(
    ({ kind, title: name, rows }) =>
      kind === "chart" &&
      normalized(name) === normalized(title) &&
      rows?.[0][1] === values[0] &&
      rows.at(-1)[1] === values.at(-1) &&
      rows.every((row) => typeof row[1] === "number"),
  );
  const points = whole.length === 1 ? whole[0].rows : values.map((value, index) => [labels[index], value]);
  return chart(
    title,
    field(/^\s*y-axis "(.*)"/m) ?? "",
    points.map(([label, value]) => [String(label), value]),
  );
}

/** Round numbers that enclose the values. */
function ticksOf(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const rough = Math.max(high - low || Math.abs(low) / 10 || 1, Math.abs(low) / 1e9, 1e-20) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 2.5, 5].find((each) => each * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(2, Math.ceil(high / step) - first + 1) }, (_, index) => (first + index) * step);
}

function chart(title, unit, points) {
  const last = points.length - 1;
  const ticks = ticksOf(points.map(([, value]) => value));
  const left = 14 + 6.5 * Math.max(...ticks.map((tick) => figure(tick).length));
  const readout = h("output");
  const name = `${title}, ${points.length} points. The arrow keys read them.`;
  const plot = svg("svg", { height: HEIGHT, tabindex: 0, role: "img", "aria-label": name });
  const [rule, dot] = [svg("line.rule", { y1: TOP, y2: HEIGHT - BOTTOM }), svg("circle.dot", { r: 4 })];
  let [right, at] = [0, last];
  const x = (index) => left + ((right - left) * index) / last;
  const y = (value) => TOP + ((HEIGHT - TOP - BOTTOM) * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0]);

  function point(index) {
    at = Math.max(0, Math.min(last, Math.round(index)));
    const [label, value] = points[at];
    for (const end of ["x1", "x2"]) rule.setAttribute(end, x(at));
    dot.setAttribute("cx", x(at));
    dot.setAttribute("cy", y(value));
    fill(readout, h("span", label), " ", h("b", figure(value)), " ", h("span", unit));
  }

  function draw() {
    right = plot.clientWidth - 6;
    if (right < left) return;
    const line = `M${points.map(([, value], index) => [x(index), y(value)]).join("L")}`;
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
        svg("text", { x: x(index), y: HEIGHT - 5, "text-anchor": anchor(index) }, points[index][0].slice(0, 20)),
      ),
      svg("path.area", { d: `${line}V${HEIGHT - BOTTOM}H${left}z` }),
      svg("path.line", { d: line }),
      rule,
      dot,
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
  const node = h("figure.chart", h("figcaption", h("b", title), readout), plot);
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(node);
  return node;
}
