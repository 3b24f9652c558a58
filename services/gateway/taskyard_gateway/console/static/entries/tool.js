// A tool's entry in the catalog: what holds for this caller, and whether it can run now.
import { h, slot } from "../dom.js";
import { count, duration, moment, money } from "../format.js";
import { address, badge, chip, facts, notice, risk } from "../parts.js";
import { callPanel } from "./call.js";

const MOST_EXAMPLES = 3;

const isDenied = (policy) => ["denied", "blocked"].includes(policy?.outcome);
const isUp = (versions) => versions.some(({ replicas }) => replicas > 0);

export function toolSummary({ tool, policy, versions, paused, isGone }) {
  const marks = [
    isGone ? badge("off", "Removed") : !isUp(versions) && badge("bad", "Stopped"),
    paused && badge("hold", "Paused"),
    isDenied(policy) && badge("off", "Denied"),
    policy?.outcome === "waits" && badge("hold", policy.depends_on_input ? "May need approval" : "Needs approval"),
    chip(tool.scope),
    policy && risk(policy.risk ?? tool.risk),
  ];
  return [h("b", tool.name), h("span.quiet", tool.description), h("span.marks", marks)];
}

export function toolDetail() {
  const [about, call] = [h("div.about"), callPanel()];
  const showAbout = slot(about);
  function update(entry) {
    showAbout(entry, describe);
    call.update({ ...entry, mayCall: !isDenied(entry.policy) && !entry.isGone });
  }
  return { node: h("div.detail", about, call.node), update };
}

function describe({ tool, policy, versions, paused, isGone }) {
  const examples = tool.examples.slice(0, MOST_EXAMPLES);
  const version = ({ name, replicas }) =>
    h("div", chip(name), replicas ? `${count(replicas, "replica")} up` : "No replica is up");
  return [
    tool.description && h("p.description", tool.description),
    isGone && notice("off", "This tool has left the catalog."),
    !isGone && !isUp(versions) && notice("bad", `No replica of ${tool.agent} that has this tool is up.`),
    paused &&
      notice(
        "hold",
        `${paused.by} paused ${paused.tool === "*" ? `all of ${paused.agent}` : "it"} on ${moment(paused.since)}`,
        `${paused.reason && `: ${paused.reason.replace(/\.$/, "")}`}. Its calls wait until it is resumed.`,
      ),
    facts("facts", {
      Capabilities: tool.capabilities.map(chip),
      Scope: chip(tool.scope),
      "Cost a call": tool.meter ? "By its tokens" : money(tool.cost_usd ?? 0),
      Timeout: duration(tool.timeout * 1e3),
      "Safe to repeat": tool.idempotent ? "Yes" : "No",
      Rate: tool.rate,
      Versions: !isGone && versions.map(version),
    }),
    h(
      "div.pair",
      policy && h("div", h("h3", "For you"), h("ul", h("li", h("b", verdict(policy))), policy.reasons.map(line))),
      examples.length > 0 && h("div", h("h3", "Ask in words"), h("ul", examples.map(example))),
    ),
  ];
}

const line = (text) => h("li", text);
const example = (text) => h("li", h("a", { href: address("ask", { text }) }, text));

function verdict(policy) {
  if (isDenied(policy)) return "The policy denies you this tool.";
  if (policy.outcome === "runs") return "It runs with no approval.";
  return policy.depends_on_input
    ? "Some inputs wait for an operator's approval."
    : "Each call waits for an operator's approval.";
}
