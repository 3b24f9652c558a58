// The cards on which a person is asked something: approvals and questions.
import { approvalCard } from "./approval.js";
import { fill, h } from "../dom.js";
import { questionCard } from "./question.js";

const MOST_OPEN = 50;

/** What a Result asks of a person. Each is `{approval, caller, text}` or `{question, caller, text}`. */
export function askedIn(result, caller, text) {
  const asked = (kind) => (each) => ({ [kind]: each, caller, text: each.task_id === result.task_id ? text : null });
  return [...(result?.approvals ?? []).map(asked("approval")), ...(result?.questions ?? []).map(asked("question"))];
}

export function keyOf({ caller, approval, question }) {
  const { task_id, step, id } = approval ?? question;
  return JSON.stringify([caller, task_id, step, id]);
}

/**
 * Gives a function that shows what is asked. A card never leaves or changes its place, since the next one would
 * slide under the pointer, and take a click that was not meant for it.
 */
export function cards(parent, me, settled = () => {}) {
  const [shown, more] = [new Map(), h("p.quiet")];
  return (asked) => {
    const listed = new Map(asked.map((each) => [keyOf(each), each]));
    let open = [...shown.keys()].filter((key) => listed.has(key)).length;
    for (const [key, each] of listed) {
      if (!shown.has(key) && open < MOST_OPEN) {
        shown.set(key, (each.approval ? approvalCard : questionCard)(each, me, settled));
        parent.append(shown.get(key).node);
        open++;
      }
      shown.get(key)?.update(each);
    }
    for (const [key, card] of shown) if (!listed.has(key)) card.check();
    const left = listed.size - open;
    if (left) parent.append(fill(more, `${left.toLocaleString("en")} more will show as these are settled.`));
    else more.remove();
  };
}
