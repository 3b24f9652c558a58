// Every tool, by agent, as it stands for this caller.
import { request } from "../api.js";
import { h, slot } from "../dom.js";
import { entryPage } from "../entries/list.js";
import { toolDetail, toolSummary } from "../entries/tool.js";
import { notice } from "../parts.js";

export function catalog(visit) {
  const notes = h("div");
  const showNotes = slot(notes);

  async function load() {
    const { entries, policy_error: error } = await request("console-api/catalog", { signal: visit.signal });
    showNotes(error, () => error && notice("warn", `Risks, denials and approvals are not known. ${error.message}`));
    return entries;
  }

  return entryPage("catalog", visit, {
    title: "Catalog",
    lead: "What the mesh can do, and what the policy says when you call it.",
    noun: "tool",
    none: ["The catalog is empty", "An agent's tools show here once it has started."],
    notes,
    seconds: 5,
    load,
    // A tool is listed twice if an older version has a capability that the newest lacks.
    keyOf: ({ tool }) => JSON.stringify([tool.agent, tool.name, tool.capabilities[0]]),
    nameOf: ({ tool }) => tool.name,
    groupOf: ({ tool }) => tool.agent,
    textOf: ({ tool }) => textsOf(tool),
    summary: toolSummary,
    detail: toolDetail,
  });
}

/** One text for each example. Together, a tool's many examples would hold almost any few words. */
function textsOf({ name, display_name, agent, scope, description, capabilities, examples, input_schema }) {
  const inputs = Object.keys(input_schema.properties ?? {});
  const about = [name, display_name, agent, scope, description, capabilities, inputs].join(" ");
  return ["", ...examples].map((example) => `${about} ${example}`);
}
