// The cards on which a person is asked something: approvals and questions.
import { fill, h } from "../dom.js";
import { approvalCard } from "./approval.js";
import { keyOf } from "./card.js";
import { questionCard } from "./question.js";

export { keyOf };

const MORE = 50;

/**
 * What a Result asks of a person. Each is `{approval, caller, text, via}` or `{question, caller, text, via}`, where
 * `via` names the Result's own task, which may be above the one that asks.
 */
export function askedIn(result, caller, text) {
  const via = JSON.stringify([caller, result?.task_id]);
  const asked = (kind) => (each) => ({
    [kind]: each,
    caller,
    via,
    text: each.task_id === result.task_id ? text : null,
  });
  return [...(result?.approvals ?? []).map(asked("approval")), ...(result?.questions ?? []).map(asked("question"))];
}

/**
 * Gives a function that shows what is asked, with up to `most` open cards for each task. A card never leaves or changes
 * its place, since the next one would slide under the pointer, and take a click that was not meant for it.
 */
export function cards(parent, me, settled = () => {}, most = MORE) {
  const [shown, left] = [new Map(), h("span")];
  const more = h("p.quiet.actions", left, h("button.button.small", { type: "button", onclick: showMore }, "Show more"));
  let latest;

  function showMore() {
    const before = shown.size;
    most += MORE;
    show(latest);
    [...shown.values()][before]?.node.querySelector("a").focus({ preventScroll: true });
  }

  function show(asked) {
    latest = asked;
    const listed = new Map(asked.map((each) => [keyOf(each), each]));
    let hidden = 0;
    for (const ofTask of Map.groupBy(listed, ([, { via }]) => via).values()) {
      let open = ofTask.filter(([key]) => shown.has(key)).length;
      for (const [key, each] of ofTask) {
        if (!shown.has(key) && open++ < most) add(key, each);
        if (shown.has(key)) shown.get(key).update(each);
        else hidden++;
      }
    }
    for (const [key, card] of shown) if (!listed.has(key)) card.check();
    fill(left, `${hidden.toLocaleString("en")} more will show as these are settled.`);
    if (!hidden) more.remove();
    else if (!more.parentNode) parent.append(more);
  }

  function add(key, asked) {
    const card = (asked.approval ? approvalCard : questionCard)(asked, me, settled);
    card.node.dataset.key = key;
    shown.set(key, card);
    parent.insertBefore(card.node, more.parentNode && more);
  }

  return show;
}
