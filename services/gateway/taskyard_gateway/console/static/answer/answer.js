// A Result's answer, from the tree that the gateway makes of its Markdown.
import { chart, isDrawable } from "./chart.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { notice, outsideLink } from "../parts.js";
import { save } from "./saving.js";

const TAGS = new Set("p em strong s code br hr blockquote ul ol li thead tbody tr th td".split(" "));
const NUMBER = /^[+−-]?[$€£¥]?[\d,]*\.?\d+( ?%| [a-z]+illion)?$/;

const letters = (text) => text.replace(/[^\p{L}\p{N}]/gu, "");

/** `steps` are rows of the task's outline, by id. */
export function answer({ artifacts = [], warnings = [] }, tree, steps = new Map()) {
  const charts = artifacts.filter(isDrawable);

  /** The answer's Mermaid is a sample of an artifact's points, so it only marks the place for that artifact's chart. */
  function chartFor(code) {
    const named = charts.findIndex(({ title }) => letters(code).includes(letters(title.slice(0, 60))));
    return charts.length > 0 && chart(charts.splice(Math.max(named, 0), 1)[0]);
  }

  function draw(node) {
    if (typeof node === "string") return node;
    const children = node.children.map(draw);
    if (node.tag === "a") return outsideLink(node.href, "a", children);
    if (node.tag === "table") return h("div.table", { tabindex: 0 }, aligned(h("table", children)));
    if (node.tag === "pre") {
      const isChart = node.language === "mermaid" && children[0]?.startsWith("xychart-beta");
      return (isChart && chartFor(children[0])) || h("pre.data", { tabindex: 0 }, children);
    }
    // An answer names a step by its id alone, in bold.
    const step = node.tag === "strong" && children.length === 1 && steps.get(children[0]);
    if (step?.name && step.name !== step.id) return h("span", h("strong", children), " ", h("small", `(${step.name})`));
    if (/^h\d$/.test(node.tag)) return h("h3", children);
    return h(TAGS.has(node.tag) ? node.tag : "span", { start: node.start }, children);
  }
  const files = artifacts.filter(({ kind }) => kind === "export");
  return [
    h("div.prose", tree.map(draw), charts.map(chart)),
    warnings.length > 0 &&
      notice(
        "warn",
        warnings.map((text) => h("p", text)),
      ),
    files.length > 0 && h("div.actions", files.map(download)),
  ];
}

function aligned(table) {
  const rows = [...table.rows];
  for (const { cellIndex } of rows[0].cells) {
    const cells = rows.map((row) => row.cells[cellIndex]);
    const texts = cells
      .slice(1)
      .map((cell) => cell.textContent)
      .filter(Boolean);
    if (!texts.every((text) => NUMBER.test(text))) continue;
    const changes = texts.every((text) => /^[+-]/.test(text)) && /%/.test(cells[0].textContent + texts[0]);
    for (const cell of cells) {
      cell.classList.add("number");
      if (changes) cell.dataset.sign = cell.textContent.charAt(0);
    }
  }
  return table;
}

function download({ filename, content, media_type: type }) {
  const onclick = () => save(filename, content, type);
  return h("button.button.small", { type: "button", onclick }, icon("download"), filename);
}
