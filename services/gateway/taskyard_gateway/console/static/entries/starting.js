// What a form needs in order to start a task: to follow its schema, and to start it only once.
import { newId, Problem, request } from "../api.js";
import { fill, h } from "../dom.js";
import { schemaForm } from "../forms/form.js";

/** A form whose schema may change. What was filled in goes over to the new one. */
export function changingForm(options) {
  const node = h("div");
  let [form, drawn] = [];

  function update(schema, secrets) {
    if (drawn === (drawn = JSON.stringify([schema, secrets]))) return;
    const typed = form?.draft();
    const initial = Object.keys(typed ?? {}).length ? typed : undefined;
    fill(node, (form = schemaForm(schema, { ...options, secrets, initial })).node);
  }

  return { node, update, current: () => form };
}

/** Gives a function that posts a request. After a lost reply, the same request has the same key, so it runs once. */
export function starter() {
  let unanswered;
  return async (path, options) => {
    const sent = JSON.stringify([path, options.body]);
    if (unanswered?.sent !== sent) unanswered = { sent, key: newId() };
    try {
      const result = await request(path, {
        method: "POST",
        ...options,
        headers: { "Idempotency-Key": unanswered.key },
      });
      unanswered = null;
      return result;
    } catch (error) {
      if (error.passing)
        throw new Problem(`${error.message} It may have started. Sending it again will not run it twice.`);
      unanswered = null;
      throw error;
    }
  };
}

/** Runs `work` with a form's value. A fault that can be shown beside its field is shown there, and not thrown. */
export async function withValue(form, work, pathOf = () => undefined) {
  try {
    await work(form.read());
  } catch (error) {
    if (error.code !== "form" && !form.refuse(error, pathOf(error))) throw error;
  }
}
