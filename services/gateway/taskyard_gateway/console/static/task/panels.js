// The panels that a task's page and a thread both show for a task: problems, waits, what it asks, and the answer.
import { answer } from "../answer/answer.js";
import { h, keyed, slot } from "../dom.js";
import { count } from "../format.js";
import { askedIn, cards } from "../inbox/cards.js";
import { failure, notice } from "../parts.js";
import { sentenceOf } from "./labels.js";
import { signalButton } from "./actions/signal.js";

const MOST_PAUSES = 5;

export function panels(me) {
  const [trouble, waits, asked, body] = [h("div"), h("div.waits"), h("div.stack"), h("div.answer")];
  const [showTrouble, showWaits, showAsked, showAnswer] = [slot(trouble), keyed(waits), cards(asked, me), slot(body)];

  function update(task) {
    const { record, result, draft, tree, error, reconnecting, owner } = task;
    showTrouble([error?.message, reconnecting], () => [
      error && failure(error),
      reconnecting && notice("busy", "Reconnecting. The task goes on, and this page will catch up."),
    ]);
    showWaits(waitsOf(task), (wait) => waitNotice(wait, task));
    showAsked(askedIn(result, owner ?? me.caller, record.start?.text));
    showAnswer(!!tree || draft, () => (tree ? answer(result, tree, record.steps) : draft && h("p.draft", draft)));
  }
  return { trouble, waits, asked, answer: body, update };
}

/** Each is a pause, or has the `tone` and the `text` of a notice. */
function waitsOf({ record: { stop, finish, counts }, result }) {
  if (finish || !counts) return [];
  const pauses = result.pauses.slice(0, MOST_PAUSES);
  const more = counts.pauses - pauses.length;
  const unlisted = counts.approvals + counts.questions - result.approvals.length - result.questions.length;
  return [
    stop && { tone: "warn", text: `${causeOf(stop)} The task has stopped, and what it did is being undone.` },
    ...pauses,
    more > 0 && { tone: "hold", text: `And ${count(more, "more step")}. The timeline lists them under Waiting.` },
    unlisted > 0 && { tone: "hold", text: `Behind these cards, ${count(unlisted, "more step")} will ask in turn.` },
  ].filter(Boolean);
}

function waitNotice(wait, task) {
  if (wait.text) return notice(wait.tone, wait.text);
  const sentence = `${wait.task_id === task.id ? "Step" : "A sub-task's step"} ${sentenceOf(wait)}`;
  return notice("hold", h("p", sentence), signalButton(task, wait));
}

function causeOf({ by, failed_step: step, error }) {
  return by ? `It was cancelled by ${by}.` : step ? `The step ${step} failed.` : (error?.message ?? "");
}
