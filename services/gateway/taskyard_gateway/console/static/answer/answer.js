// A Result's answer, from the tree that the gateway makes of its Markdown.
import { chartOf } from "./chart.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { notice, outsideLink } from "../parts.js";

const TAGS = new Set("p em strong s code br hr blockquote ul ol li thead tbody tr th td".split(" "));
const NUMBER = /^[+−-]?[$€£¥]?[\d,]*\.?\d+( ?%| [a-z]+illion)?$/;

export function answer({ artifacts = [], warnings = [] }, tree) {
  function draw(node) {
    if (typeof node === "string") return node;
    const children = node.children.map(draw);
    if (node.tag === "a") return outsideLink(node.href, "a", children);
    if (node.tag === "table") return h("div.table", { tabindex: 0 }, aligned(h("table", children)));
    if (node.tag === "pre")
      return (
        (node.language === "mermaid" && chartOf(children[0], artifacts)) || h("pre.data", { tabindex: 0 }, children)
      );
    if (/^h\d$/.test(node.tag)) return h("h3", children);
    return h(TAGS.has(node.tag) ? node.tag : "span", { start: node.start }, children);
  }
  const files = artifacts.filter(({ kind }) => kind === "export");
  return [
    h("div.prose", tree.map(draw)),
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

function download({ filename, content }) {
  function save() {
    const href = URL.createObjectURL(new Blob([content], { type: "text/csv" }));
    h("a", { href, download: filename }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60e3);
  }
  return h("button.button.small", { type: "button", onclick: save }, icon("download"), filename);
}
