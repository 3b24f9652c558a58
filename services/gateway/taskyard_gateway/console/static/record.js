// What a task's events say of each step: its times, costs and notes. Its status comes from the gateway.

export class TaskRecord {
  events = [];
  steps = new Map();
  start = null;
  finish = null;
  #leaves = [];

  add(event) {
    this.events.push(event);
    const { data } = event;
    const [type, time] = [event.type.replace("taskyard.", ""), Date.parse(event.time)];
    if (type === "start")
      this.start = { ...data, time, caller: event.caller, queued: Math.min(data.queued_at * 1e3, time) };
    else if (type === "plan") this.#plan(data, time);
    else if (type === "finish") this.#finish(data, time);
    else if (this.steps.has(data.step)) addTo(this.steps.get(data.step), type, data, time);
    for (const [id, status] of Object.entries(event.statuses))
      if (this.steps.has(id)) this.steps.get(id).status = status;
  }

  /** `after` adds to `needs` the order that a serial plan, or a model's rounds, impose. */
  #plan({ steps, parallel, reused, role, routes }, time) {
    if (!steps?.length) return;
    for (const [index, step] of steps.entries()) {
      const after = new Set(step.needs);
      if (!parallel && index) after.add(steps[index - 1].id);
      if (!steps.some((other) => after.has(other.id))) for (const id of this.#leaves) after.add(id);
      const prices = new Map(routes?.[step.capability]?.tools?.map((tool) => [tool.name, tool.cost_usd]));
      const blank = { planned: time, prices, spans: [], scopes: new Set(), held: new Set(), notes: [], usd: 0, tokens: 0 };
      this.steps.set(step.id, { ...step, ...blank, ...reused?.[step.id], role, after });
    }
    const followed = new Set(steps.flatMap(({ id }) => [...this.steps.get(id).after]));
    this.#leaves = steps.map(({ id }) => id).filter((id) => !followed.has(id));
  }

  #finish(data, time) {
    this.finish = { ...data, time };
    for (const step of this.steps.values()) close(step, time);
  }
}

function close(step, time) {
  const span = step.spans.at(-1);
  if (span) span.to ??= time;
}

function open(step, kind, time) {
  close(step, time);
  step.spans.push({ kind, from: time });
}

function addTo(step, type, data, time) {
  const note = (kind, text) => step.notes.push({ kind, text });
  switch (type) {
    case "route":
      step.reason = data.reason;
      break;
    case "grant":
      step.scopes.add(data.scope);
      break;
    case "deny":
      note("Denied", `${data.tool}: ${data.error.message}`);
      break;
    case "approval_required":
      open(step, "approval", time);
      // With `subtask`, it is a task that the step's tool has started that waits. Several may wait at once.
      if (data.subtask) step.held.add(data.subtask);
      else step.tool = step.subtask ? null : data.approvals?.[0]?.tool;
      break;
    case "approval_decided":
      if (step.held.delete(data.subtask) && step.held.size) break;
      close(step, time);
      if (data.approved == null) open(step, "run", time);
      else
        note(
          data.approved ? "Approved" : "Refused",
          [data.by ?? "Nobody decided in time", data.reason].filter(Boolean).join(": "),
        );
      break;
    case "dispatch":
      open(step, "run", time);
      Object.assign(step, { tool: data.tool, agent: data.agent, subtask: data.subtask });
      Object.assign(step, { attempts: data.attempt, input: data.input ?? step.input });
      break;
    case "observe":
      close(step, time);
      Object.assign(step, { output: data.output, large: !!data.refs?.output, replica: data.replica });
      step.usd += data.spent?.usd ?? (data.ran === false ? 0 : (step.prices.get(data.tool) ?? 0));
      step.tokens += data.spent?.tokens ?? 0;
      if (!data.success && step.spans.length) step.spans.at(-1).kind = "failed";
      break;
    case "review":
      if (!data.accepted) note("Unmet criteria", data.unmet?.join("; "));
      break;
    case "revise":
      note(
        `Revision: ${data.action}`,
        `${data.tool}: ${data.reason} ${data.changes ? JSON.stringify(data.changes) : ""}`,
      );
      break;
    case "error":
      close(step, time);
      step.error = data.error;
  }
}

/** The milliseconds that a step spent with its agents, or null before the first has answered. */
export function runTime(step) {
  const runs = step.spans.filter((span) => span.kind !== "approval" && span.to);
  return runs.length ? runs.reduce((sum, span) => sum + span.to - span.from, 0) : null;
}
