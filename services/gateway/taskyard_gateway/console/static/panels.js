// The panels that a task's page and a thread both show for a task: problems, approvals and the answer.
import { answer } from "./answer.js";
import { approvalCards } from "./approval.js";
import { h, slot } from "./dom.js";
import { failure, notice } from "./parts.js";

export function panels(me) {
  const [trouble, approvals, body] = [h("div"), h("div.stack"), h("div.answer")];
  const [showTrouble, showApprovals, showAnswer] = [slot(trouble), approvalCards(approvals, me), slot(body)];
  function update({ record, result, draft, tree, error, reconnecting, owner }) {
    showTrouble([error?.message, reconnecting], () => [
      error && failure(error),
      reconnecting && notice("busy", "Reconnecting. The task goes on, and this page will catch up."),
    ]);
    const caller = owner ?? me.caller;
    const textOf = (approval) => approval.task_id === result.task_id && record.start?.text;
    showApprovals((result?.approvals ?? []).map((approval) => ({ approval, caller, text: textOf(approval) })));
    showAnswer(!!tree || draft, () => (tree ? answer(result, tree) : draft && h("p.draft", draft)));
  }
  return { trouble, approvals, answer: body, update };
}
