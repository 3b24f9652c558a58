// Approvals: exactly what will run, and for an operator, the decision.
import { job, pause, request } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { action, address, chip, data, facts, risk, settle } from "../parts.js";

export function approvalCard({ approval, caller }, me, decided) {
  const { task_id: id, step, tool, agent, scope } = approval;
  const owner = caller === me.caller ? null : caller;
  const [link, input, problems] = [h("a", { href: address("task", { id, owner }) }, id), h("div"), h("div")];
  const reason = h("input", { placeholder: "Reason (optional)", "aria-label": "Reason", maxlength: 2000 });
  const footer = h(
    "footer",
    { tabindex: -1 },
    me.operator
      ? [
          reason,
          action("button.button", "Refuse", problems, () => decide(false)),
          action("button.button.primary", "Approve", problems, () => decide(true)),
        ]
      : h("p.quiet", "An operator must decide."),
  );
  const purpose = step.endsWith(".undo") && `, to undo ${step.slice(0, -".undo".length)}`;
  const node = h(
    "article.card.approval",
    { "aria-label": `Approval of ${tool}` },
    h("header", h("h2", h("b", caller), " wants to run ", h("b", tool), purpose), risk(approval.risk)),
    facts("facts", {
      Task: link,
      Step: step,
      Agent: agent,
      Scope: chip(scope),
      Expires: moment(approval.expires_at * 1e3),
    }),
    input,
    problems,
    footer,
  );
  let shownInput, said, deciding, checking;

  /** A sub-task's own Result may say more than its parent's copy did. */
  function update({ approval, text }) {
    if (text && text !== link.textContent) fill(link, text);
    if (shownInput !== (shownInput = JSON.stringify(approval.input)))
      fill(input, h("h3", "With this input"), data(approval.input));
  }

  function conclude(tone, text) {
    if (said === text) return;
    said = text;
    fill(problems);
    settle(node, footer, tone, text);
  }

  async function decide(approved) {
    if (deciding) return;
    deciding = true;
    try {
      const body = { step, approved, approval: approval.id, reason: reason.value || undefined };
      await request(job(id, "approve"), { query: { owner }, body });
      conclude("good", `${approved ? "Approved" : "Refused"} ${tool} (step ${step}) for ${caller}.`);
    } catch (error) {
      if (error.code !== "conflict") throw error;
      const tooLate = `Your ${approved ? "approval" : "refusal"} came too late.`;
      conclude("bad", `${tooLate} ${error.message}`);
      follow((text) => conclude("bad", `${tooLate} ${text}`));
    } finally {
      deciding = false;
    }
    decided();
  }

  /** For a card that is no longer listed: finds out whether someone else has decided it. */
  async function check() {
    if (said || deciding || checking) return;
    checking = true;
    let ours;
    await follow((text) => {
      if (deciding || said !== ours) return; // This page's own decision has the last word.
      conclude("warn", (ours = text));
    });
    checking = false;
  }

  /** Tells what became of the approval, until that can change no more. */
  async function follow(tell) {
    for (let wait = 250; node.isConnected; wait = Math.min(wait * 2, 8000)) {
      try {
        const outcome = outcomeOf(approval, await request(job(id), { query: { owner, events: true } }));
        if (outcome) tell(`Step ${step} (${tool}) ${outcome.text}`);
        if (!outcome?.open) return;
      } catch (error) {
        if (!error.passing) return said || tell(`Step ${step} (${tool}) cannot be read. ${error.message}`);
      }
      await pause(wait);
    }
  }

  return { node, update, check };
}

/** Null while it still waits. `open` means that the step was approved, and has not ended yet. */
function outcomeOf({ task_id, step, id }, { status, approvals = [], events }) {
  if (approvals.some((each) => each.task_id === task_id && each.step === step && each.id === id)) return null;
  const own = events.filter((event) => event.data.step === step && !event.data.subtask);
  const decision = own.filter(({ type }) => type === "taskyard.approval_decided")[id - 1];
  const { approved, by } = decision?.data ?? {};
  if (!approved) return { text: `${by ? `was already refused by ${by}` : "waits no more"}, and did not run.` };
  const later = (name) => own.some(({ seq, type }) => seq > decision.seq && type === `taskyard.${name}`);
  const open = ["running", "waiting"].includes(status) && !later("observe") && !later("error");
  const what = later("dispatch") ? (open ? "and is running" : "and it ran") : open ? "and will run" : "but did not run";
  return { text: `was already approved by ${by}, ${what}.`, open };
}
