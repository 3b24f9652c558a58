// One approval: exactly what will run, and for an operator, the decision.
import { job, request } from "./api.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { action, address, chip, data, facts, risk } from "./parts.js";

export function approvalCard(approval, { caller, text }, me, decided = () => {}) {
  const { task_id: id, step, tool, agent, scope, input } = approval;
  const owner = caller === me.caller ? null : caller;
  const problems = h("div");
  const reason = h("input", { placeholder: "Reason (optional)", "aria-label": "Reason", maxlength: 2000 });
  const decide = (approved) => async () => {
    const body = { step, approved, approval: approval.id, reason: reason.value || undefined };
    await request(job(id, "approve"), { query: { owner }, body });
    decided(`${approved ? "Approved" : "Refused"} ${tool} for ${caller}.`);
  };
  return h(
    "article.card.approval",
    { "aria-label": `Approval of ${tool}` },
    h("header", h("h2", h("b", caller), " wants to run ", h("b", tool)), risk(approval.risk)),
    facts("facts", {
      Task: h("a", { href: address("task", { id, owner }) }, text ?? id),
      Step: step,
      Agent: agent,
      Scope: chip(scope),
      Expires: moment(approval.expires_at * 1e3),
    }),
    h("div", h("h3", "With this input"), data(input)),
    problems,
    me.operator
      ? h(
          "footer",
          reason,
          action("button.button", "Refuse", problems, decide(false)),
          action("button.button.primary", "Approve", problems, decide(true)),
        )
      : h("p.quiet", "An operator must decide."),
  );
}
