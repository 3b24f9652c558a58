// The controls of a list that comes in pages.
import { fill, h } from "../dom.js";
import { icon } from "../icons.js";
import { number } from "./labels.js";

/** `turn` gets the offset of the page that was asked for. `update` takes each page that is shown. */
export function pager(noun, turn) {
  const [range, pages] = [h("span.grow"), h("span")];
  let page;
  const last = () => Math.max(1, Math.ceil(page.total / page.size));
  const current = () => page.offset / page.size + 1;
  const go = (to) => turn((Math.max(1, Math.min(last(), Math.trunc(to) || 1)) - 1) * page.size);
  const arrow = (label, by) =>
    h("button.tool", { type: "button", "aria-label": label, "data-by": by, onclick: () => go(current() + by) }, icon("open"));
  const [back, next] = [arrow(`Previous ${noun}`, -1), arrow(`Next ${noun}`, 1)];
  const field = h("input", { type: "number", min: 1, "aria-label": `Page of ${noun}`, onchange: () => go(+field.value) });
  const node = h("div.paging", { hidden: true }, range, back, field, pages, next);

  function update(latest) {
    const hasMoved = page?.offset !== latest.offset;
    const { offset, size, total } = (page = latest);
    node.hidden = total <= size && !node.contains(document.activeElement);
    fill(range, `${number(offset + 1)}–${number(Math.min(total, offset + size))} of ${number(total)}`);
    fill(pages, `of ${number(last())}`);
    if (hasMoved || document.activeElement !== field) field.value = current();
    field.max = last();
    back.ariaDisabled = current() === 1 ? "true" : null;
    next.ariaDisabled = current() === last() ? "true" : null;
  }
  return { node, update };
}
