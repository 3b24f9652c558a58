// When each step waited and ran, and what went in and came out.
import { fill, h, keyed, slot } from "./dom.js";
import { count, duration, money, words } from "./format.js";
import { titleOf } from "./graph.js";
import { icon } from "./icons.js";
import { address, chip, data, facts, notice, toneOf } from "./parts.js";
import { runTime } from "./record.js";

const KINDS = { queue: "Queued", approval: "Awaiting approval", run: "Running", failed: "Failed try" };

/** From when the steps before it had ended until it was sent, and between tries. */
function queued(step, record) {
  const before = [...step.after].map((id) => record.steps.get(id)?.spans.at(-1)?.to ?? 0);
  const ready = Math.max(step.planned, ...before);
  const gaps = step.spans.map((span, index) => ({
    kind: "queue",
    from: step.spans[index - 1]?.to ?? ready,
    to: span.from,
  }));
  return gaps.filter(({ from, to }) => to > from);
}

export function stepDetail(step, { record, result, owner }) {
  const output = step.large ? result?.results?.[step.id]?.output : step.output;
  const waited = queued(step, record).reduce((sum, { from, to }) => sum + to - from, 0);
  const part = (title, body) => h("div", h("h3", title), body);
  return h(
    "div.detail",
    facts("facts", {
      Step: step.id,
      Tool: step.tool && [step.tool, step.agent].filter(Boolean).join(" on "),
      "Sub-task": step.subtask && h("a", { href: address("task", { id: step.subtask, owner }) }, step.subtask),
      Scopes: step.scopes.size && [...step.scopes].map(chip),
      Queued: step.spans.length && duration(waited),
      Ran: runTime(step) !== null && duration(runTime(step)),
      Tries: step.attempts > 1 && step.attempts,
      Cost: step.spans.length && money(step.usd) + (step.tokens ? `, ${count(step.tokens, "token")}` : ""),
      Replica: step.replica,
    }),
    step.reason && h("p.quiet", step.reason),
    step.notes.map(({ kind, text }) => notice(kind === "Approved" ? "good" : "warn", h("b", kind), " ", text)),
    step.error && notice("warn", h("b", words(step.error.code)), " ", step.error.message),
    h(
      "div.pair",
      part("Input", data(step.task ?? step.input)),
      part("Output", output != null ? data(output) : h("p.quiet", step.large ? "Too large for an event." : "None.")),
    ),
  );
}

/** Changes whenever a step's detail would. */
export const versionOf = (step) => step && [step.id, step.status, step.spans, step.notes.length];

export function timeline() {
  const [axis, own, list] = [h("div.axis"), h("div"), h("div")];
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
    rows.set(step.id, { node, summary, refresh });
    return node;
  }

  function update(latest) {
    const { start, finish, steps, events } = (task = latest).record;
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
    show([...steps.values()], row, (step) => step.id);
    for (const step of steps.values()) {
      const { summary, refresh } = rows.get(step.id);
      const time = runTime(step) === null ? words(step.status) : duration(runTime(step));
      const name = [h("b", titleOf(step)), step.id !== titleOf(step) && h("small", step.id)];
      fill(summary, lane(step.status, name, [...queued(step, task.record), ...step.spans], time), icon("open"));
      refresh();
    }
  }

  function open(id) {
    rows.get(id).node.open = true;
    rows.get(id).summary.focus();
  }
  return { node: h("div.card.timeline", h("div.lane", h("span"), axis), own, list, legend), update, open };
}
