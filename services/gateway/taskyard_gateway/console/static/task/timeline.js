// When each step waited and ran, and below them, the undos.
import { h } from "../dom.js";
import { duration } from "../format.js";
import { stepDetail } from "./detail.js";
import { drawAxis, extentOf, KINDS, lane } from "./lanes.js";
import { stepList } from "./steps.js";
import { onChange } from "./watch.js";

/** For a task that has begun. `actionsOf` gives the buttons of a step that is opened. */
export function timeline(task, actionsOf) {
  const [axis, own] = [h("div.axis"), lane()];
  const detailOf = (step) => stepDetail(step, task, actionsOf, step.has_parts_below);
  const steps = stepList(task, { part: "steps", noun: "steps", first: () => task.record.page, detailOf });
  const undos = stepList(task, { part: "undos", noun: "undos", first: () => task.record.undos, detailOf });
  const undone = h("div.undos", h("h3", "Undos"), undos.node);
  const legend = h(
    "div.legend",
    Object.entries(KINDS).map(([kind, name]) => h("span", h("i", { "data-kind": kind }), name)),
  );
  const node = h("div.card.timeline", h("div.lane", h("span"), axis), h("div.lane", own.cells), steps.node, undone, legend);

  function draw() {
    const { record, result } = task;
    const [extent, { time }] = [extentOf(record), record.start];
    const spans = [
      { kind: "queue", from: extent.from, to: time },
      { kind: "run", from: time },
    ];
    drawAxis(axis, extent);
    own.update({ status: result.status, title: "Task", spans, state: duration(1e3 * extent.whole) }, extent);
    undone.hidden = !record.undos.total;
  }

  onChange(task, node, draw);
  draw();
  return { node, open: steps.open };
}
