// A step's question to a person, and the form that answers it.
import { job, newId, segment } from "../api.js";
import { fill, h } from "../dom.js";
import { exact } from "../format.js";
import { schemaForm } from "../forms/form.js";
import { choicesOf, flatten, kindOf, shown } from "../forms/schema.js";
import { action, chip, facts } from "../parts.js";
import { card } from "./card.js";

const MOST_BUTTONS = 6;
const MOST_QUOTED = 120;

export function questionCard(asked, me, answered) {
  const { task_id: id, step, signal, question } = asked.question;
  const schema = Object.keys(asked.question.schema ?? {}).length ? asked.question.schema : { type: "string" };
  const parts = card(asked, me, (history, sent) => outcomeOf(step, history, sent, ids));
  const { footer, problems } = parts;
  // The same answer keeps its id, so sending it again after a lost reply does nothing twice.
  const ids = new Map();
  const choices = fewChoices(schema);
  const form = !choices && parts.draft(() => schemaForm(schema, { label: "Answer", onsubmit: () => press(form) }));
  const choose = (value) => action("button.button", shown(value), problems, () => send(value, value));
  fill(footer, choices?.map(choose) ?? action("button.button.primary", "Answer", problems, submit));
  const node = h(
    "article.card.asking.question",
    { "aria-label": `Question of step ${step}` },
    h("h2.asked", question),
    facts("facts", { ...parts.facts, Caller: asked.caller, Signal: chip(signal) }),
    form?.node,
    footer,
    problems,
  );

  async function submit() {
    try {
      await send(form.read(), form.preview());
    } catch (error) {
      if (error.code !== "form" && !form.refuse(error)) throw error;
    }
  }

  async function send(body, masked) {
    const [text, quoted] = [exact(body), exact(masked).replace(/\n */g, " ")];
    if (!ids.has(text)) ids.set(text, { id: newId() });
    const answer = ids.get(text);
    answer.done = `Answered step ${step}${quoted.length > MOST_QUOTED ? "" : ` with ${quoted}`}.`;
    const query = { step, signal_id: answer.id };
    await parts.send({ noun: "answer", done: answer.done }, job(id, `signal/${segment(signal)}`), { query, body });
    answered();
  }

  return { node, update: ({ text }) => parts.retitle(text), check: parts.check };
}

/** A form that was kept from an earlier visit is in another card by now, so it looks for that card's button. */
const press = (form) => form.node.closest(".question").querySelector("footer .primary")?.click();

/** The answers that a schema allows, if they are few enough for a button each. */
function fewChoices(schema) {
  const flat = flatten(schema, schema);
  if (kindOf(flat) !== "choice" || flat.writeOnly) return null;
  const values = [...choicesOf(flat), ...(flat.nullable ? [null] : [])];
  return values.length <= MOST_BUTTONS && new Set(values.map(shown)).size === values.length ? values : null;
}

function outcomeOf(step, { asked, events }, sent, ids) {
  if (asked.length) return null;
  const taken = events.findLast(({ type }) => type === "taskyard.wait_ended")?.data.signal_id;
  // The id of another caller's signal has that caller's name before it.
  const ours = taken && ids.values().find(({ id }) => taken.endsWith(id));
  if (ours) return { tone: "good", text: ours.done };
  const by = events.find(({ type, data }) => type === "taskyard.signal" && data.signal_id === taken)?.data.by;
  const text = `Step ${step} ${taken ? `was answered${by ? ` by ${by}` : ""}` : "waits no more, and had no answer"}.`;
  return sent ? { tone: "bad", text: `Your answer came too late. ${text}` } : { tone: "warn", text };
}
