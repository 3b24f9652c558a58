// Each service's replicas and backlog, and whether the audit verifies.
import { poll, request } from "../api.js";
import { h, slot } from "../dom.js";
import { count, moment } from "../format.js";
import { icon } from "../icons.js";
import { badge, failure, heading, loading, section, table } from "../parts.js";

const CORE = ["planner", "router", "scoper", "auditor", "gateway"];

export function mesh({ me, signal }) {
  const [audit, services] = [h("div", loading()), h("div.stack", loading())];
  const [showAudit, showServices] = [slot(audit), slot(services)];
  poll(
    signal,
    3,
    async () => showServices(await request("status", { signal }), tables),
    (error) => error && showServices(error.message, () => failure(error)),
  );
  if (me.operator) {
    poll(
      signal,
      3,
      async () => showAudit(await request("console-api/audit", { signal }), verdict),
      (error) => error && showAudit(error.message, () => card("warn", "The audit could not be checked", error.message)),
    );
  } else showAudit(null, () => card("idle", "Audit", "Only an operator can see whether the audit verifies."));
  return h(
    "div.page",
    heading("Mesh", "Who is running, what waits for them, and whether the record is sound."),
    audit,
    services,
  );
}

const card = (tone, title, ...lines) =>
  h(
    "div.card.audit",
    { "data-tone": tone },
    icon("shield"),
    h(
      "div",
      h("h2", title),
      lines.map((line) => line && h("p", line)),
    ),
  );

function verdict({ verified, checked_at: checked, events, problem, sealed, checking }) {
  const walking = checking !== null && `Checking now: ${checking.toLocaleString("en")} of ${count(sealed, "event")}.`;
  if (verified === null) return card("idle", "Checking the audit", walking);
  if (!verified) return card("bad", "The audit does not verify", problem, `Checked ${moment(checked)}.`, walking);
  const since = sealed > events ? ` The next check will add ${count(sealed - events, "newer event")}.` : "";
  return card(
    "good",
    "The audit verifies",
    `The signed chain of ${count(events, "event")} was whole on ${moment(checked)}.${since}`,
    walking,
  );
}

function tables({ services }) {
  const group = (title, core) => {
    const rows = services.filter(({ name }) => CORE.includes(name) === core).map(row);
    const columns = ["Name", "Replicas", "Backlog", "Handled", "Errors"];
    return section(title, rows.length ? table(columns, h("tbody", rows)) : h("p.quiet", "None has registered."));
  };
  return [group("Agents", false), group("Services", true)];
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
