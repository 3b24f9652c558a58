// The panels that a task's page and a thread both show for a task: problems, waits, what it asks, and the answer.
import { answer } from "../answer/answer.js";
import { askedIn, cards } from "../inbox/cards.js";
import { sentenceOf } from "./detail.js";
import { h, slot } from "../dom.js";
import { count } from "../format.js";
import { failure, notice } from "../parts.js";

const MOST_PAUSES = 5;

export function panels(me) {
  const [trouble, waits, asked, body] = [h("div"), h("div.stack.waits"), h("div.stack"), h("div.answer")];
  const [showTrouble, showWaits, showAsked, showAnswer] = [slot(trouble), slot(waits), cards(asked, me), slot(body)];
  function update({ record, result, draft, tree, error, reconnecting, owner }) {
    showTrouble([error?.message, reconnecting], () => [
      error && failure(error),
      reconnecting && notice("busy", "Reconnecting. The task goes on, and this page will catch up."),
    ]);
    const stop = !record.finish && record.stop;
    const pauses = (result?.pauses ?? []).filter((pause) => !pause.question).sort((a, b) => !!b.code - !!a.code);
    showWaits([!!stop, pauses.slice(0, MOST_PAUSES), pauses.length], () => [
      stop && notice("warn", `${causeOf(stop)} The task has stopped, and what it did is being undone.`),
      pauses.length > 0 && notice("hold", pauseLines(pauses, result.task_id)),
    ]);
    showAsked(askedIn(result, owner ?? me.caller, record.start?.text));
    showAnswer(!!tree || draft, () => (tree ? answer(result, tree) : draft && h("p.draft", draft)));
  }
  return { trouble, waits, asked, answer: body, update };
}

function causeOf({ by, failed_step: step, error }) {
  return by ? `It was cancelled by ${by}.` : step ? `The step ${step} failed.` : (error?.message ?? "");
}

function pauseLines(pauses, id) {
  const line = (pause) => h("p", `${pause.task_id === id ? "Step" : "A sub-task's step"} ${sentenceOf(pause)}`);
  const left = pauses.length - MOST_PAUSES;
  return [pauses.slice(0, MOST_PAUSES).map(line), left > 0 && h("p", `And ${count(left, "more step")}.`)];
}
