// Calls a tool from a form of its schema, and shows the same call as a step to copy.
import { job, pause, Problem, request } from "../api.js";
import { confirmation } from "../dialog.js";
import { fill, h, slot } from "../dom.js";
import { exact } from "../format.js";
import { mapped, masked } from "../forms/json.js";
import { action, address, data, failure, notice, status } from "../parts.js";
import { changingForm, starter, withValue } from "./starting.js";

const STEP = "call";
const WAIT_SECONDS = 2;
const LONGEST_PAUSE_MS = 5000;

export function callPanel() {
  const [caveats, step, problems, outcome] = [h("div"), h("pre.data", { tabindex: 0 }), h("div"), h("div.outcome")];
  const copied = h("span.quiet", { role: "status" });
  const [showCaveats, start] = [slot(caveats), starter()];
  const form = changingForm({ onsubmit: () => call.hidden || call.click(), onchange: showStep });
  const call = action("button.button.primary", "Call", problems, () => withValue(form.current(), send));
  const copy = action("button.button.small", "Copy the step", problems, () => withValue(form.current(), copyStep));
  let [entry, followed] = [];

  const stepOf = (input) => ({ id: STEP, capability: entry.capability, input: literal(input ?? {}) });

  function showStep() {
    fill(step, exact(stepOf(form.current().preview())));
    fill(copied);
  }

  async function copyStep(input) {
    const text = exact(stepOf(input));
    // Browsers give no clipboard to a page that came by plain HTTP from another machine.
    const isCopied = await navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    );
    if (!isCopied) throw new Problem("The browser gives this page no clipboard. Select the step, and copy it.");
    fill(copied, text === step.textContent ? "Copied." : "Copied, with its secrets.");
  }

  async function send(input) {
    const { tool } = entry;
    const post = async () =>
      follow(await start("job", { query: { wait: WAIT_SECONDS }, body: { steps: [stepOf(input)] } }));
    if (tool.idempotent && tool.risk === "low") return post();
    const body = [h("p", `It may change something, with the scope ${tool.scope}.`), data(form.current().preview())];
    await confirmation({ title: `Call ${tool.name}?`, body, confirm: "Call it", work: post });
  }

  /** Shows a call's Result until it ends, or another call takes its place. */
  function follow(first) {
    const id = (followed = first.task_id);
    const show = slot(outcome);
    const showResult = (result) =>
      show([result.status, result.waiting_for, result.pauses], () => describe(result, entry.tool));
    showResult(first);
    (async () => {
      for (let [result, wait] = [first, 250]; isOpen(result); wait = Math.min(wait * 2, LONGEST_PAUSE_MS)) {
        await pause(wait);
        try {
          if (outcome.isConnected && !document.hidden && followed === id) result = await request(job(id));
        } catch (error) {
          if (!error.passing) return followed === id && outcome.append(failure(error));
        }
        if (followed !== id) return;
        showResult(result);
      }
    })();
  }

  function update(latest) {
    const { tool, behind, capability, mayCall } = (entry = latest);
    const before = form.current();
    const schema = tool.input_schema;
    form.update(Object.keys(schema).length ? schema : { type: "object" }, tool.secret);
    if (form.current() !== before || !step.textContent.includes(exact(capability))) showStep();
    call.hidden = !mayCall;
    showCaveats([behind, capability, tool.requires], () => [
      behind.length > 0 &&
        notice("warn", `A step for ${capability} tries ${behind.join(", then ")} first. This tool is its fallback.`),
      tool.requires.length > 0 &&
        notice("warn", `It runs only after ${tool.requires.join(" and ")} has succeeded in the same task.`),
    ]);
  }

  const node = h(
    "div.call",
    caveats,
    h(
      "div.sides",
      h("div.side-form", h("h3", "Input"), form.node, h("div.actions", call)),
      h("div.side-step", h("h3", "As a step"), step, h("div.actions", copy, copied)),
    ),
    problems,
    h("div", { role: "status" }, outcome),
  );
  return { node, update };
}

const isOpen = (result) => ["running", "waiting"].includes(result.status);

function describe(result, { secret }) {
  const ended = result.results[STEP];
  const error = ended?.error ?? result.error;
  const why = result.approvals.length
    ? "It waits for an operator's approval."
    : result.waiting_for
      ? `It waits for the ${result.waiting_for}.`
      : ended?.tool && `By ${ended.tool}.`;
  const link = h("a", { href: address("task", { id: result.task_id }) }, "Open the task");
  return [
    h("p.actions", status(result.status), why && h("span.quiet", why), link),
    error ? notice("bad", error.message) : ended?.success && data(masked(ended.output, secret)),
  ];
}

/** In a step, `${` begins a reference. What was typed is text, so it is escaped. */
const literal = (input) =>
  mapped(input, (each) => (typeof each === "string" ? each.split("${").join("$${") : undefined));
