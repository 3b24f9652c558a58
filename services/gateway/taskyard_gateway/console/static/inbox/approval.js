// Approvals: exactly what will run, and for an operator, the decision.
import { job } from "../api.js";
import { fill, h } from "../dom.js";
import { action, chip, data, facts, risk } from "../parts.js";
import { card, steadily } from "./card.js";

const UNDO = ".undo";

export function approvalCard(asked, me, decided) {
  const { task_id: id, step, tool, agent, scope } = asked.approval;
  const parts = card(asked, me, (history, sent) => outcomeOf(asked.approval, history, sent, me));
  const { footer, problems } = parts;
  const input = h("div");
  const reason = parts.draft(() =>
    h("input", { placeholder: "Reason (optional)", "aria-label": "Reason", maxlength: 2000 }),
  );
  fill(
    footer,
    me.operator
      ? [
          reason,
          action("button.button", "Refuse", problems, () => decide(false)),
          action("button.button.primary", "Approve", problems, () => decide(true)),
        ]
      : h("p.quiet", "An operator must decide."),
  );
  const purpose = step.endsWith(UNDO) && `, to undo ${step.slice(0, -UNDO.length)}`;
  const node = h(
    "article.card.asking.approval",
    { "aria-label": `Approval of ${tool}` },
    h("header", h("h2", h("b", asked.caller), " wants to run ", h("b", tool), purpose), risk(asked.approval.risk)),
    facts("facts", { ...parts.facts, Agent: agent, Scope: chip(scope) }),
    input,
    footer,
    problems,
  );
  let shownInput;

  /** A sub-task's own Result may say more than its parent's copy did. */
  function update({ approval, text }) {
    parts.retitle(text);
    if (shownInput !== (shownInput = JSON.stringify(approval.input)))
      steadily(() => fill(input, h("h3", "With this input"), data(approval.input)));
  }

  async function decide(approved) {
    const done = `${approved ? "Approved" : "Refused"} ${tool} (step ${step}) for ${asked.caller}.`;
    const body = { step, approved, approval: asked.approval.id, reason: reason.value || undefined };
    await parts.send({ noun: approved ? "approval" : "refusal", done, approved }, job(id, "approve"), { body });
    decided();
  }

  return { node, update, check: parts.check };
}

function outcomeOf({ step, tool, id }, { status, asked, events }, sent, me) {
  if (asked.some((each) => each.id === id)) return null;
  const own = events.filter(({ data }) => data.step === step && !data.subtask);
  const decision = own.filter(({ type }) => type === "taskyard.approval_decided")[id - 1];
  const { approved, by } = decision?.data ?? {};
  const later = own.filter(({ seq }) => seq > decision?.seq);
  const { text: fate, tone, open } = approved ? fateOf(later, status) : { text: "did not run", tone: "off" };
  if (by === me.caller && sent?.approved === approved)
    return { tone: tone ?? "good", text: `${sent.done} It ${fate}.`, open };

  const how = by ? `was already ${approved ? "approved" : "refused"} by ${by}` : "waits no more";
  const text = `Step ${step} (${tool}) ${how}, and ${approved ? "it " : ""}${fate}.`;
  const isOverruled = sent && !(by && sent.approved === approved);
  return isOverruled
    ? { tone: "bad", text: `Your ${sent.noun} came too late. ${text}`, open }
    : { tone: "warn", text, open };
}

/** What an approved step did, from its events since. */
function fateOf(events, status) {
  const find = (name) => events.findLast(({ type }) => type === `taskyard.${name}`);
  const began = find("dispatch");
  if (find("approval_required")) return { tone: "warn", text: `${began ? "was tried" : "changed"}, and asked again` };
  if (find("error")) {
    const cause = find("error").data.error?.message.replace(/\.$/, "") ?? "see its task";
    return { tone: "bad", text: `${began ? "failed" : "could not run"}: ${cause}` };
  }
  if (find("observe")?.data.success) return { text: "ran" };
  if (["running", "waiting"].includes(status)) return { text: began ? "is running" : "will run", open: true };
  return { tone: "warn", text: began ? "was started, but its task stopped before it ended" : "did not run after all" };
}
