// A task's figures and facts, with links to the tasks that it is related to.
import { h } from "../dom.js";
import { duration, moment, money } from "../format.js";
import { address, chip, facts, status } from "../parts.js";
import { number } from "./labels.js";

export function summary({ id, owner, result, record, sequels }) {
  const { start, finish, scopes, revisions = 0, subtasks = [], counts } = record;
  const link = (other) => h("a", { href: address("task", { id: other, owner }) }, other);
  const label = ([name, value]) =>
    h("a.chip", { href: address("tasks", { labels: `${name}=${value}`, owner }) }, `${name}=${value}`);
  const all = h("a", { href: address("tasks", { parent: id, owner }) }, `All ${number(counts.subtasks)}`);
  const sequel = (each) =>
    h(
      "span.sequel",
      link(each.task_id),
      h("small", each.is_rerun ? "rerun" : "retry", each.retry_of !== id && ` of ${each.retry_of}`),
      status(each.status),
    );
  const labels = Object.entries(result.labels);
  return h(
    "div.card",
    facts("figures", {
      "Queue time": !result.erased && duration(1e3 * (start.time - start.queued_at)),
      "Run time": finish ? duration(1e3 * (finish.time - start.time)) : "–",
      Cost: money(result.spent.usd),
      Tokens: number(result.spent.tokens),
      Revisions: !result.erased && String(revisions),
    }),
    facts("facts", {
      Caller: start.caller,
      Started: moment(start.time * 1e3),
      "Scopes used": scopes?.map(chip),
      "Limited to": start.limited_to.length && start.limited_to.map(chip),
      Labels: labels.length && labels.map(label),
      Trace: h("code", result.trace_id),
      "Part of": result.parent && [link(result.parent), h("small", ` as its step ${start.parent_step}`)],
      [result.rerun ? "Rerun of" : "Retry of"]: result.retry_of && [link(result.retry_of), changesOf(result.rerun)],
      "Sub-tasks": subtasks.length && h("span.links", subtasks.map(link), counts.subtasks > subtasks.length && all),
      "Retries and reruns since": sequels?.later.length && h("span.links", sequels.later.map(sequel)),
    }),
  );
}

function changesOf(rerun) {
  if (!rerun) return null;
  const inputs = Object.entries(rerun.set).flatMap(([step, names]) => names.map((name) => `${step}.${name}`));
  const changes = [rerun.from && `from ${rerun.from}`, inputs.length && `with a new ${inputs.join(", ")}`];
  return h("small", ` ${changes.filter(Boolean).join(", ")}`);
}
