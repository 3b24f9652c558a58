// The caller's templates and the shared ones, each with a form that runs it.
import { request } from "../api.js";
import { entryPage } from "../entries/list.js";
import { secretParameters, templateDetail, templateSummary } from "../entries/template.js";

export function templates(visit) {
  async function load() {
    const [{ templates }, { tools }] = await Promise.all(
      ["template", "tool"].map((path) => request(path, { signal: visit.signal })),
    );
    // A name runs the caller's own template, so a shared one of the same name cannot be run.
    const own = templates.filter(({ shared }) => !shared);
    const shared = templates.filter(({ name }) => !own.some((each) => each.name === name));
    const withSecrets = tools.filter(({ secret }) => secret.length);
    return [...own, ...shared].map((each) => ({ ...each, secrets: secretParameters(each, withSecrets) }));
  }

  return entryPage("templates", visit, {
    title: "Templates",
    lead: "Named plans. Fill in the parameters, and run one as a task of your own.",
    noun: "template",
    none: ["No templates yet", "Register one with: taskyard template register FILE"],
    seconds: 10,
    load,
    keyOf: ({ name }) => name,
    nameOf: ({ name }) => name,
    groupOf: ({ shared }) => (shared ? "Shared" : "Yours"),
    textOf: ({ name, description, parameters, steps }) =>
      [name, description, Object.keys(parameters), steps.map(({ capability }) => capability)].join(" "),
    summary: templateSummary,
    detail: templateDetail,
  });
}
