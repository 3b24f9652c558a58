// A template's entry: its steps, and a form of its parameters that runs it.
import { segment } from "../api.js";
import { h, slot } from "../dom.js";
import { count } from "../format.js";
import { isObject } from "../forms/json.js";
import { action, address, badge, data, notice } from "../parts.js";
import { changingForm, starter, withValue } from "./starting.js";

const NAMED = /^The parameter ([\w-]+) /;

export function templateSummary({ name, description, steps, isGone }) {
  const marks = [isGone && badge("off", "Removed"), h("span.quiet", count(steps.length, "step"))];
  return [h("b", name), h("span.quiet", description), h("span.marks", marks)];
}

export function templateDetail() {
  const [about, plan, problems] = [h("div.about"), h("div"), h("div")];
  const [showAbout, showPlan, start] = [slot(about), slot(plan), starter()];
  const form = changingForm({ label: "Parameters", onsubmit: () => run.click() });
  const pathOf = ({ message }) => NAMED.exec(message)?.slice(1);
  const run = action("button.button.primary", "Run", problems, () => withValue(form.current(), send, pathOf));
  const title = h("h3", "Parameters");
  let template;

  async function send(parameters) {
    const { task_id: id } = await start(`template/${segment(template.name)}/run`, { body: { parameters } });
    location.hash = address("task", { id });
  }

  function update(latest) {
    const { description, parameters, steps, secrets, isGone } = (template = latest);
    showAbout([description, isGone], () => [
      description && h("p.description", description),
      isGone && notice("off", "This template has been removed."),
    ]);
    showPlan(steps, data);
    form.update(schemaOf(parameters), secrets);
    title.hidden = form.node.hidden = !Object.keys(parameters).length;
  }

  const sides = h(
    "div.sides",
    h("div.side-form", title, form.node, h("div.actions", run)),
    h("div.side-step", h("h3", "Steps"), plan),
  );
  return { node: h("div.detail", about, sides, problems), update };
}

/** A parameter has a schema's own keywords. One with no default is required. */
function schemaOf(parameters) {
  const required = Object.keys(parameters).filter((name) => !("default" in parameters[name]));
  return { type: "object", properties: parameters, required };
}

/** The parameters that go into a secret input of any of `tools`, directly or as the items of a loop. */
export function secretParameters({ steps, parameters }, tools) {
  const normal = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  const fieldsOf = (capability) =>
    tools.filter((tool) => tool.capabilities.map(normal).includes(normal(capability))).flatMap((tool) => tool.secret);

  /** The JSON of each part of an input that is in one of `fields`. */
  function within(value, fields) {
    const parts = Array.isArray(value) || isObject(value) ? Object.entries(value) : [];
    return parts.flatMap(([name, each]) =>
      fields.includes(normal(name)) ? JSON.stringify(each) : within(each, fields),
    );
  }

  function sources(step) {
    const calls = [step, step.undo].filter((call) => call?.capability);
    const own = calls.flatMap(({ capability, input }) => within(input, fieldsOf(capability).map(normal)));
    const found = [...own, ...(step.task?.steps ?? []).flatMap(sources)];
    return found.some((text) => text.includes("${item")) ? [...found, JSON.stringify(step.for_each ?? "")] : found;
  }

  const used = steps
    .flatMap(sources)
    .flatMap((text) => [...text.matchAll(/\$\{params\.([\w-]+)/g)].map(([, name]) => name));
  return Object.keys(parameters).filter((name) => used.includes(name));
}
