// Retries a task, or reruns it from a step with changed inputs. An effect is repeated only after a second question.
import { job, newId, Problem, request } from "../../api.js";
import { confirmation } from "../../dialog.js";
import { fill, h } from "../../dom.js";
import { schemaForm } from "../../forms/form.js";
import { same } from "../../forms/json.js";
import { address, notice } from "../../parts.js";

/** A refusal names the command's option, for which the dialog has a button. */
const HOW_TO_FORCE = /(add|retry with) --force( \("force": true\))?/;

/** The same request keeps its key until it is answered, so sending it again after a lost reply starts no second task. */
const keys = new Map();

export async function retry(task) {
  await follow(task, {}, await start(task, {}));
}

export async function rerun(task, step) {
  const [{ calls, mask }, { tools }] = await Promise.all([task.read("calls", { step }), request("tool")]);
  const editors = calls.map((call) => editor(call, tools, mask, call.name === step));
  let body, outcome;
  async function work() {
    const changes = editors.map((each) => [each.name, each.changes()]);
    body = { from: step, set: Object.fromEntries(changes.filter(([, inputs]) => Object.keys(inputs).length)) };
    outcome = await start(task, body);
  }
  const lead = `A new task runs ${step} again, with all that follows from it or did not succeed. Other steps keep their outputs, and this task stays as it is.`;
  const about = { title: `Rerun from ${step}`, body: [h("p.quiet", lead), editors.map((each) => each.node)] };
  if (await confirmation({ ...about, confirm: "Rerun", work })) await follow(task, body, outcome);
}

/** Gives the new task's `id`, or the `refusal` if only `force` stands in its way. It throws any other refusal. */
async function start(task, body) {
  const asked = JSON.stringify([task.id, body]);
  if (!keys.has(asked)) keys.set(asked, newId());
  try {
    const result = await request(job(task.id, "retry"), { body, headers: { "Idempotency-Key": keys.get(asked) } });
    keys.delete(asked);
    return { id: result.task_id };
  } catch (error) {
    if (error.status && error.status < 502) keys.delete(asked);
    if (body.force || !["conflict", "outcome_unknown"].includes(error.code)) throw error;
    // Another retry may have begun since the page was drawn, and no force helps against that.
    const sequels = await task.read("sequels");
    if (!(body.from ? sequels.can_rerun : sequels.can_retry)) throw error;
    return { refusal: error.message.replace(HOW_TO_FORCE, "confirm below") };
  }
}

/** Opens the new task. If it was refused for its effects, that is only after asking whether to repeat them. */
async function follow(task, body, { id, refusal }) {
  if (refusal) {
    await confirmation({
      title: "Repeat what may have taken effect?",
      body: [
        notice("warn", refusal),
        h("p", "Those steps would run again, so a payment or an email could go out twice. Check what they did first."),
      ],
      confirm: body.from ? "Rerun anyway" : "Retry anyway",
      danger: true,
      work: async () => ({ id } = await start(task, { ...body, force: true })),
    });
  }
  if (id) location.hash = address("task", { id });
}

/** The form for one call. It is made only once it is opened, and gives only the inputs that were changed. */
function editor({ name, capability, input }, tools, mask, isOpen) {
  const tool = tools.find((each) => each.name === capability || each.capabilities.includes(capability));
  const body = h("div");
  let form;
  function open() {
    form ??= schemaForm(tool?.input_schema ?? { type: "object" }, { initial: input, secrets: tool?.secret });
    if (!body.firstChild) fill(body, form.node);
  }

  function changes() {
    const typed = form?.read() ?? input;
    const gone = Object.keys(input).find((field) => !Object.hasOwn(typed, field));
    if (gone) throw new Problem(`${name}: a rerun can change the input ${gone}, but cannot leave it out. Give it a value.`);
    const changed = Object.entries(typed).filter(([field, value]) => !same(value, input[field]));
    const [masked] = changed.find(([, value]) => JSON.stringify(value).includes(mask)) ?? [];
    if (masked) throw new Problem(`${name}: ${masked} is replaced as a whole, so type its secret again in place of ${mask}.`);
    return Object.fromEntries(changed);
  }

  if (isOpen) open();
  const summary = h("summary", "Input of ", h("code", name), " ", h("small", capability));
  return { name, changes, node: h("details.rerun-call", { open: isOpen, ontoggle: open }, summary, body) };
}
