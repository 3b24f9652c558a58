// Sends a signal to a task: the one that a step waits for, or one of any name.
import { job, newId, request, segment } from "../../api.js";
import { confirmation } from "../../dialog.js";
import { h } from "../../dom.js";
import { schemaForm } from "../../forms/form.js";
import { readJson } from "../../forms/json.js";

/** Null unless the pause is a wait for a plain signal. A question has its card, and a caller's tool its caller. */
export function signalButton(task, pause) {
  if (!pause?.signal || pause.question || pause.tool) return null;
  const about = { type: "button", "aria-label": `Send signal ${pause.signal}`, onclick: () => sendSignal(task, pause) };
  return h("button.button.small", about, "Send signal");
}

/** With a `pause`, the signal goes to that step alone. Resolves with the name, or null if nothing was sent. */
export async function sendSignal({ id, owner }, pause = null) {
  const name = h("input", { required: true, maxlength: 128, autofocus: true, autocomplete: "off", spellcheck: "false" });
  const form = pause?.schema ? schemaForm(pause.schema, { label: "Data" }) : anyData(!!pause);
  // The same signal keeps its id, so sending it again after a lost reply does nothing twice.
  const ids = new Map();
  const nameOf = () => pause?.signal ?? name.value.trim();

  async function work() {
    const body = form.read();
    const key = JSON.stringify([nameOf(), body]);
    if (!ids.has(key)) ids.set(key, newId());
    const query = { owner, step: pause?.step, signal_id: ids.get(key) };
    await request(job(pause?.task_id ?? id, `signal/${segment(nameOf())}`), { method: "POST", query, body }).catch((error) => {
      form.refuse?.(error);
      throw error;
    });
  }

  const isSent = await confirmation({
    title: pause ? `Send the signal ${pause.signal}` : "Send a signal",
    body: [
      h("p.quiet", pause ? `The step ${pause.step} takes it, and goes on.` : "The task keeps it until a step waits for that name."),
      !pause && h("label.labelled", "Name", name),
      form.node,
    ],
    confirm: "Send",
    work,
  });
  return isSent ? nameOf() : null;
}

/** A box for any JSON value, or for none. */
function anyData(autofocus) {
  const box = h("textarea", { rows: 4, autofocus, spellcheck: "false", placeholder: '{"parcel": "P-1"}' });
  const read = () => (box.value.trim() ? readJson(box.value) : undefined);
  return { node: h("label.labelled", "Data, as JSON (optional)", box), read };
}
