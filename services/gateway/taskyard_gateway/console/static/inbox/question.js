// A step's question to a person, and the controls that answer it.
import { job, newId, parse, Problem, request, segment } from "../api.js";
import { fill, h } from "../dom.js";
import { exact, moment } from "../format.js";
import { action, address, chip, data, facts, settle } from "../parts.js";

const MOST_CHOICES = 6;

export function questionCard({ question, caller }, me, answered) {
  const { task_id: id, step, signal, schema } = question;
  const owner = caller === me.caller ? null : caller;
  const [link, problems] = [h("a", { href: address("task", { id, owner }) }, id), h("div")];
  const choices = choicesOf(schema);
  const isText = !schema || schema.type === "string";
  const number = { integer: "A whole number", number: "A number" }[schema?.type];
  const footer = h("footer", { tabindex: -1 }, choices ? buttons() : field());
  const node = h(
    "article.card.question",
    { "aria-label": `Question of step ${step}` },
    h("h2.asked", question.question),
    facts("facts", {
      Task: link,
      Caller: caller,
      Step: step,
      Signal: chip(signal),
      Expires: moment(question.expires_at * 1e3),
    }),
    !choices && !isText && h("div", h("h3", "The answer is JSON that fits"), data(schema)),
    problems,
    footer,
  );
  // The same answer keeps its id, so sending it again after a lost reply does nothing twice.
  const ids = new Map();
  let said, sending, isGone;

  function buttons() {
    return choices.map(([label, value]) => action("button.button", label, problems, () => send(value)));
  }

  function field() {
    const button = action("button.button.primary", "Answer", problems, async () => send(read(input.value)));
    const onkeydown = (event) => event.key === "Enter" && !event.isComposing && button.click();
    const placeholder = isText ? "Your answer" : (number ?? "JSON");
    const input = h("input", { "aria-label": "Answer", placeholder, onkeydown });
    return [input, button];
  }

  function read(text) {
    if (!text.trim()) throw new Problem("Type an answer first.");
    try {
      return isText ? text : parse(text);
    } catch (error) {
      throw new Problem(number ? `Type ${number.toLowerCase()}.` : `The answer must be JSON. ${error.message}`);
    }
  }

  function conclude(tone, text) {
    if (said) return;
    said = true;
    fill(problems);
    settle(node, footer, tone, text);
  }

  async function send(body) {
    if (sending) return;
    sending = true;
    const text = exact(body);
    if (!ids.has(text)) ids.set(text, newId());
    try {
      await request(job(id, `signal/${segment(signal)}`), { query: { owner, step, signal_id: ids.get(text) }, body });
      conclude("good", `Answered ${text}.`);
    } catch (error) {
      if (error.code !== "conflict") throw error;
      conclude("bad", `Your answer came too late. ${error.message}`);
    } finally {
      sending = false;
    }
    answered();
  }

  /** For a card that is no longer listed, which may only be that a list has moved on. */
  async function check() {
    if (said || sending || isGone) return;
    isGone = true;
    const result = await request(job(id), { query: { owner } }).catch(() => null);
    if (!result || sending || result.questions.some((each) => each.task_id === id && each.step === step))
      isGone = false;
    else {
      const by = result.results[step]?.output?.by;
      conclude("warn", by ? `It was answered by ${by}.` : "It waits no more, and had no answer.");
    }
  }

  const update = ({ text }) => text && text !== link.textContent && fill(link, text);
  return { node, update, check };
}

/** The `[label, value]` of each answer that a schema allows, if they are few. */
function choicesOf(schema) {
  const values = schema?.enum ?? (schema?.type === "boolean" ? [true, false] : null);
  if (!values || values.length > MOST_CHOICES) return null;
  const label = (value) =>
    typeof value === "boolean" ? (value ? "Yes" : "No") : exact(value).replace(/^"(.+)"$/, "$1");
  return values.map((value) => [label(value), value]);
}
