// When each step waited and ran, and below them, the undos.
import { callsOf, queued, stepDetail, telling, versionOf } from "./detail.js";
import { fill, h, keyed, slot } from "../dom.js";
import { count, duration, words } from "../format.js";
import { icon } from "../icons.js";
import { nameOf, noteOf, statusOf, timeOf, titleOf } from "./labels.js";
import { toneOf } from "../parts.js";

const MOST_UNDOS = 100;
const MOST_CALLS = 50;
const MOST_LANES = 300;
const UNTIMED = ["waiting", "dropped", "caught"];
const KINDS = { queue: "Queued", approval: "Awaiting approval", wait: "Waiting", run: "Running", failed: "Failed try" };

const depthOf = (step) => (step.parent ? depthOf(step.parent) + 1 : 0);

export function timeline() {
  const [axis, own, list, more] = [h("div.axis"), h("div"), h("div"), h("p.quiet.more")];
  const legend = h(
    "div.legend",
    Object.entries(KINDS).map(([kind, name]) => h("span", h("i", { "data-kind": kind }), name)),
  );
  const [show, rows] = [keyed(list), new Map()];
  let task;

  function row(step) {
    const [summary, body] = [h("summary.lane"), h("div")];
    const detail = slot(body);
    const refresh = () => node.open && detail([versionOf(step), task.result?.status], () => stepDetail(step, task));
    const node = h("details", { "data-step": step.id, ontoggle: refresh }, summary, body);
    if (step.parent) node.style.setProperty("--depth", depthOf(step));
    rows.set(step.id, { node, summary, refresh });
    return node;
  }

  function update(latest) {
    const { start, finish, steps, undos, events } = (task = latest).record;
    const end = finish?.time ?? Math.max(Date.now(), Date.parse(events.at(-1).time));
    const whole = Math.max(1, end - start.queued);
    const share = (ms) => `${(100 * ms) / whole}%`;
    const bar = ({ kind, from, to = end }) =>
      h("i", {
        "data-kind": kind,
        title: `${KINDS[kind]}: ${duration(to - from)}`,
        style: { left: share(from - start.queued), width: share(to - from) },
      });
    const lane = (status, name, spans, time) => [
      h("span.name", { "data-tone": toneOf(status), title: words(status) }, icon(toneOf(status)), name),
      h("span.track", spans.map(bar)),
      h("span.time", time),
    ];
    fill(
      axis,
      [0, 1, 2, 3, 4].map((quarter) => h("span", quarter ? duration((whole * quarter) / 4) : "0")),
    );
    const spans = [
      { kind: "queue", from: start.queued, to: start.time },
      { kind: "run", from: start.time },
    ];
    fill(own, h("div.lane", lane(task.result.status, h("b", "Task"), spans, duration(whole))));
    const listed = [];
    let [callsLeft, room] = [0, MOST_LANES];
    function add(step) {
      listed.push(step);
      const calls = callsOf(step, Math.min(MOST_CALLS, room));
      room -= calls.length;
      callsLeft += (step.calls?.length ?? 0) - calls.length;
      calls.forEach(add);
    }
    steps.forEach(add);
    listed.push(...telling(undos, MOST_UNDOS));
    const left = Object.entries({ call: callsLeft, undo: undos.length - MOST_UNDOS }).filter(([, n]) => n > 0);
    const named = left.map(([noun, n]) => count(n, noun)).join(" and ");
    fill(more, named && `The timeline leaves out ${named}. Those that failed or are under way come first.`);
    show(listed, row, (step) => step.id);
    const shown = new Set(listed.map((step) => step.id));
    for (const id of rows.keys()) if (!shown.has(id)) rows.delete(id);
    for (const step of listed) {
      const { summary, refresh } = rows.get(step.id);
      const time = (!UNTIMED.includes(statusOf(step)) && timeOf(step)) || words(statusOf(step));
      const small = noteOf(step) ?? step.undoes ?? nameOf(step);
      const name = [h("b", titleOf(step)), small !== titleOf(step) && h("small", { title: small }, small)];
      fill(summary, lane(statusOf(step), name, [...queued(step, task.record), ...step.spans], time), icon("open"));
      refresh();
    }
  }

  function open(id) {
    rows.get(id).node.open = true;
    rows.get(id).summary.focus();
  }
  return { node: h("div.card.timeline", h("div.lane", h("span"), axis), own, list, more, legend), update, open };
}
