// What a task's events say of each step: its times, costs and notes. Its status comes from the gateway.

const OPEN = ["pending", "running", "waiting"];
const UNDO = ".undo";

export class TaskRecord {
  events = [];
  /** The plan's steps. `all` also has the loops' items, the workflows' calls and the undos. */
  steps = new Map();
  all = new Map();
  undos = [];
  scopes = new Set();
  revisions = 0;
  start = null;
  stop = null;
  finish = null;
  #leaves = [];
  #reused = {};
  #signals = new Map();
  /** The latest route of each capability that a workflow has called. An event has one only if it has changed. */
  #callRoutes = {};

  add(event) {
    this.events.push(event);
    const data = { ...event.data, ...event.large };
    const [type, time] = [event.type.replace("taskyard.", ""), Date.parse(event.time)];
    const step = this.all.get(data.step);
    if (type === "start")
      this.start = { ...data, time, caller: event.caller, queued: Math.min(data.queued_at * 1e3, time) };
    else if (type === "plan" && data.undoes) this.#undos(data, time);
    else if (type === "plan" && data.workflow) this.#calls(this.all.get(data.workflow), data, time);
    else if (type === "plan") this.#plan(data, time);
    else if (type === "signal") this.#signals.set(`${data.name} ${data.signal_id}`, data);
    else if (type === "stop" || type === "finish") this[type] = { ...data, time };
    else if (type === "loop" && step) this.#items(step, data, time);
    else if (type === "wait_ended" && step) endWait(step, this.#signals.get(`${step.pause.signal} ${data.signal_id}`));
    else if (step) addTo(step, type, data, time);
    if (type === "grant") this.scopes.add(data.scope);
    if (type === "revise" && data.action !== "replay") this.revisions++;
    for (const [id, status] of Object.entries(event.statuses))
      if (this.all.has(id)) setStatus(this.all.get(id), status, time);
  }

  /** Takes a step's note of progress. That of an item shows on its loop too. */
  note({ step: id, text, fraction }) {
    const step = this.all.get(id);
    if (step) step.progress = { text, fraction };
    if (step?.loop) step.loop.progress = { text: `${id}: ${text}` };
  }

  /** `tallies` are the counts by status that the step is one of. */
  #add(step, time, more) {
    const lists = { spans: [], notes: [], scopes: new Set(), held: new Set(), paused: new Map(), after: new Set() };
    const reused = Object.hasOwn(this.#reused, step.id) && this.#reused[step.id];
    const added = { ...step, ...lists, planned: time, usd: 0, tokens: 0, tallies: [], ...reused, ...more };
    this.all.set(step.id, added);
    setStatus(added, reused ? "reused" : "pending", time);
    return added;
  }

  /** `after` adds to `needs` the order that a serial plan, or a model's rounds, impose. */
  #plan({ steps, parallel, reused, role, routes }, time) {
    if (!steps?.length) return;
    this.#reused = reused ?? this.#reused;
    for (const [index, step] of steps.entries()) {
      const after = new Set(step.needs);
      if (!parallel && index) after.add(steps[index - 1].id);
      if (!steps.some((other) => after.has(other.id))) for (const id of this.#leaves) after.add(id);
      this.steps.set(step.id, this.#add(step, time, { role, after, prices: pricesOf(step, routes) }));
    }
    const followed = new Set(steps.flatMap(({ id }) => [...this.steps.get(id).after]));
    this.#leaves = steps.map(({ id }) => id).filter((id) => !followed.has(id));
  }

  #calls(workflow, { steps, calls, routes, reused }, time) {
    if (!workflow) return;
    Object.assign(this.#callRoutes, routes);
    const tallies = [(workflow.callTally ??= {})];
    workflow.calls ??= [];
    for (const step of steps ?? []) {
      const taken = reused && Object.hasOwn(reused, step.id) && reused[step.id];
      const more = { ...taken, parent: workflow, position: workflow.calls.length, tallies };
      workflow.calls.push(this.#add(step, time, { ...more, prices: pricesOf(step, this.#callRoutes) }));
    }
    for (const { kind, value } of calls ?? []) if (kind === "progress") workflow.progress = value;
  }

  #items(loop, { count, not_taken: left = [] }, time) {
    const { capability, input, task, prices } = loop;
    const tallies = [(loop.itemTally = {})];
    loop.items = Array.from({ length: count }, (_, index) =>
      this.#add({ id: `${loop.id}[${index}]`, capability, input, task }, time, { loop, prices, tallies }),
    );
    for (const index of left) setStatus(loop.items[index], "not_taken", time);
    open(loop, "run", time);
  }

  /** An undo counts for the step of the plan that its name begins with: `pay`, `pay[3]`, or `pay.inner`. */
  #undos({ steps, routes }, time) {
    for (const step of steps ?? []) {
      const undoes = step.id.slice(0, -UNDO.length);
      const planned = this.steps.get(undoes.split(/[.[]/)[0]);
      const after = new Set(this.undos.slice(-1).map(({ id }) => id));
      const tallies = planned ? [(planned.undoTally ??= {})] : [];
      const undo = this.#add(step, time, { undoes, after, tallies, prices: pricesOf(step, routes) });
      this.undos.push(undo);
      if (this.all.has(undoes)) this.all.get(undoes).undoneBy = undo;
    }
  }
}

const pricesOf = (step, routes) => new Map(routes?.[step.capability]?.tools?.map((tool) => [tool.name, tool.cost_usd]));

/** How many of a tally have one of these statuses. */
export const among = (tally, ...statuses) => statuses.reduce((sum, status) => sum + (tally[status] ?? 0), 0);
/** Its `suspend`, if the step is a workflow that waits for other code. */
export const codeAwaited = (step) => step.status === "waiting" && step.suspended?.reason === "code" && step.suspended;
export const openIn = (tally) => among(tally, ...OPEN);

function setStatus(step, status, time) {
  for (const tally of step.tallies) {
    if (step.status) tally[step.status]--;
    tally[status] = (tally[status] ?? 0) + 1;
  }
  step.status = status;
  if (OPEN.includes(status)) return;
  step.ended ??= time;
  close(step, time);
}

function endWait(step, signal) {
  if (signal) step.output = { received: true, data: signal.data ?? null, by: signal.by };
  else if (step.wait) step.output = { received: false, data: null, by: null };
  step.large = !!signal?.refs?.data;
}

/** Goes on with whatever the step's sub-tasks wait for now. */
function follow(step, time) {
  const kind = step.held.size ? "approval" : step.paused.size ? "wait" : "run";
  const last = step.spans.at(-1);
  if (!step.ended && (last?.kind !== kind || last.to)) open(step, kind, time);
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
  const charged = [];
  for (let each = step; each; each = each.loop ?? each.parent) charged.push(each);
  switch (type) {
    case "route":
      step.reason = data.reason;
      break;
    case "grant":
      for (const each of charged) each.scopes.add(data.scope);
      break;
    case "deny":
      note("Denied", `${data.tool}: ${data.error.message}`);
      break;
    case "dequeued":
      note("Queued", `${data.tool}: ${data.seconds.toFixed(1)} s (${data.reason})`);
      break;
    case "not_taken":
      step.untaken = data;
      break;
    case "wait":
      step.pause = data;
      open(step, "wait", time);
      break;
    case "subtask_paused":
      if (data.pauses?.length) step.paused.set(data.subtask, data.pauses);
      else step.paused.delete(data.subtask);
      follow(step, time);
      break;
    case "approval_required":
      // With `subtask`, it is a task that the step's tool has started that waits. Several may wait at once.
      if (data.subtask || step.subtask) {
        step.held.add(data.subtask ?? step.subtask);
        follow(step, time);
      } else {
        step.tool = data.approvals?.[0]?.tool;
        open(step, "approval", time);
      }
      break;
    case "approval_decided":
      if (data.approved == null) {
        step.held.delete(data.subtask ?? step.subtask);
        follow(step, time);
        break;
      }
      close(step, time);
      note(
        data.approved ? "Approved" : "Refused",
        [data.by ?? "Nobody decided in time", data.reason].filter(Boolean).join(": "),
      );
      break;
    case "dispatch":
      open(step, data.expires_at ? "wait" : "run", time);
      if (step.suspended) step.replays = (step.replays ?? 0) + 1;
      else step.progress = null;
      step.suspended = null;
      if (data.expires_at) step.pause = { tool: data.tool, expires_at: data.expires_at };
      Object.assign(step, { tool: data.tool, agent: data.agent, subtask: data.subtask });
      Object.assign(step, { attempts: data.attempt - (step.replays ?? 0), input: data.input ?? step.input });
      break;
    case "execution":
      step.version ??= data.version;
      step.replica = data.replica;
      step.callTally ??= {};
      step.calls ??= [];
      break;
    case "suspend":
      step.suspended = data;
      if (data.reason === "continue") step.version = null;
      if (["wait", "code"].includes(data.reason)) open(step, "wait", time);
      else close(step, time);
      break;
    case "observe":
      close(step, time);
      Object.assign(step, { output: data.output, large: !!data.refs?.output, replica: data.replica });
      for (const each of charged) {
        each.usd += data.spent?.usd ?? (data.ran === false ? 0 : (step.prices.get(data.tool) ?? 0));
        each.tokens += data.spent?.tokens ?? 0;
      }
      if (!data.success && step.spans.length) step.spans.at(-1).kind = "failed";
      break;
    case "review":
      if (!data.accepted) note("Unmet criteria", data.unmet?.join("; "));
      break;
    case "revise":
      if (data.action === "replay") {
        close(step, time);
        break;
      }
      note(
        `Revision: ${data.action}`,
        `${data.tool}: ${data.reason} ${data.changes ? JSON.stringify(data.changes) : ""}`,
      );
      break;
    case "error":
    case "loop_ended":
      step.error = data.error;
  }
}

function timeIn(step, ...kinds) {
  const spans = step.spans.filter((span) => kinds.includes(span.kind) && span.to);
  return spans.length ? spans.reduce((sum, span) => sum + span.to - span.from, 0) : null;
}

/** The milliseconds that a step spent with its agents, or null before the first has answered. */
export const runTime = (step) => timeIn(step, "run", "failed");
/** The same, for its sleeps and its waits for signals. */
export const waitTime = (step) => timeIn(step, "wait");
