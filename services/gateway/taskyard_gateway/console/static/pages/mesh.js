// Each service's replicas and backlog, and whether the audit verifies.
import { poll, request } from "../api.js";
import { h, slot } from "../dom.js";
import { count, moment } from "../format.js";
import { icon } from "../icons.js";
import { action, badge, failure, heading, loading, notice, section, table } from "../parts.js";

/** The mesh's own services, and what is lost while each is down. */
const CORE = {
  planner: "No task starts or goes on.",
  router: "New tasks wait to be planned.",
  scoper: "Steps wait to be authorized, and roles cannot be checked.",
  auditor: "Tasks run, but cannot be listed.",
  gateway: "",
};

export function mesh({ me, signal }) {
  const services = h("div.stack", loading());
  const showServices = slot(services);
  poll(
    signal,
    3,
    async () => showServices(await request("status", { signal }), tables),
    (error) => error && showServices(error.message, () => failure(error)),
  );
  const lead = "Who is running, what waits for them, and whether the record is sound.";
  return h("div.page.mesh", heading("Mesh", lead), audit(me, signal), services);
}

function audit(me, signal) {
  const text = h("div", { role: "status" });
  const again = me.operator && action("button.button", "Check again", h("div"), () => check(true));
  const card = h("div.card.audit", icon("shield"), text, again);
  const showText = slot(text);
  let checks = 0;

  function show(tone, title, ...lines) {
    card.dataset.tone = tone;
    showText([title, lines], () => [h("h2", title), lines.map((line) => line && h("p", line))]);
  }

  async function check(isAgain) {
    const own = ++checks;
    const lines = await request("console-api/audit", { query: { again: isAgain }, signal }).then(verdict, (error) => [
      "warn",
      "The audit could not be checked",
      error.message,
    ]);
    if (own === checks) show(...lines);
  }

  if (me.operator) {
    show("idle", "Checking the audit");
    poll(signal, 3, check, () => {});
  } else show("idle", "Audit", "Only an operator can see whether the audit verifies.");
  return card;
}

function verdict({ verified, checked_at: checked, events, problem, sealed, checking }) {
  const walking = checking !== null && `Checking now: ${checking.toLocaleString("en")} of ${count(sealed, "event")}.`;
  if (verified === null) return ["idle", "Checking the audit", walking];
  if (!verified) return ["bad", "The audit does not verify", problem, `Checked ${moment(checked)}.`, walking];
  const since = sealed > events ? ` The next check will add ${count(sealed - events, "newer event")}.` : "";
  const whole = `The signed chain of ${count(events, "event")} was whole on ${moment(checked)}.${since}`;
  return ["good", "The audit verifies", whole, walking];
}

function tables({ services }) {
  const group = (title, core) => {
    const rows = services.filter(({ name }) => Object.hasOwn(CORE, name) === core).map(row);
    const columns = ["Name", "Replicas", "Backlog", "Handled", "Errors"];
    return section(title, rows.length ? table(columns, h("tbody", rows)) : h("p.quiet", "None has registered."));
  };
  const down = services.filter(({ name, replicas }) => Object.hasOwn(CORE, name) && !replicas.length);
  const lines = down.map(({ name }) => h("p", h("b", `The ${name} is down. `), CORE[name]));
  return [down.length > 0 && notice("bad", lines), group("Agents", false), group("Services", true)];
}

function row({ name, replicas, backlog }) {
  const sum = (field) => replicas.reduce((total, replica) => total + replica[field], 0).toLocaleString("en");
  const warnings = new Set(replicas.map(({ notes }) => notes?.warning).filter(Boolean));
  return h(
    "tr.service",
    h(
      "td",
      h("b", name),
      [...warnings].map((text) => h("p.quiet", String(text))),
    ),
    h(
      "td",
      { title: replicas.map(({ replica }) => replica).join("\n") },
      replicas.length ? badge(warnings.size ? "warn" : "good", `${replicas.length} up`) : badge("bad", "None up"),
    ),
    h("td", backlog?.toLocaleString("en") ?? "–"),
    h("td", sum("handled")),
    h("td", sum("errors")),
  );
}
