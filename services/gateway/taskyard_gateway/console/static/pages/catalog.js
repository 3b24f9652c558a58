// Every tool, by agent.
import { poll, request } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { count, duration, money } from "../format.js";
import { icon } from "../icons.js";
import { address, chip, empty, facts, failure, heading, loading, risk, section } from "../parts.js";

export function catalog({ signal }) {
  const search = h("input", { type: "search", placeholder: "Search tools", "aria-label": "Search", oninput: draw });
  const [list, problems] = [h("div.stack", loading()), h("div")];
  const [showList, showProblem] = [slot(list), slot(problems)];
  let tools;

  function draw() {
    if (!tools) return;
    const wanted = search.value.trim().toLowerCase();
    const about = (tool) =>
      [tool.name, tool.agent, tool.scope, tool.description, ...tool.capabilities].join("\n").toLowerCase();
    showList(
      tools.filter((tool) => about(tool).includes(wanted)),
      (shown) => {
        if (!tools.length)
          return empty("catalog", "The catalog is empty", "An agent's tools show here once it has started.");
        if (!shown.length) return empty("catalog", "No tools match", "Try another word.");
        return [...Map.groupBy(shown, (tool) => tool.agent)].map(([agent, own]) =>
          section([agent, h("small", count(own.length, "tool"))], h("div.card", own.map(entry))),
        );
      },
    );
  }

  async function load() {
    ({ tools } = await request("tool", { signal }));
    draw();
  }

  poll(signal, 10, load, (error) => {
    showProblem(error?.message, () => error && failure(error));
    if (!tools) fill(list);
  });
  return h(
    "div.page",
    heading("Catalog", "What the mesh can do, and the scope that each tool needs."),
    h("div.filters", search),
    problems,
    list,
  );
}

function entry(tool) {
  const { properties = {}, required = [] } = tool.input_schema;
  const inputs = Object.entries(properties).map(([name, schema]) =>
    h(
      "li",
      chip(name),
      " ",
      [schema.type, required.includes(name) && "required", schema.description].filter(Boolean).join(" · "),
    ),
  );
  const examples = tool.examples.slice(0, 3).map((text) => h("li", h("a", { href: address("ask", { text }) }, text)));
  return h(
    "details.entry",
    h("summary", h("b", tool.name), h("span.quiet", tool.description), chip(tool.scope), risk(tool.risk), icon("open")),
    h(
      "div.detail",
      h("p", tool.description),
      facts("facts", {
        Capabilities: tool.capabilities.map(chip),
        "Cost a call": money(tool.cost_usd ?? 0),
        Timeout: duration(tool.timeout * 1e3),
        "Safe to repeat": tool.idempotent ? "Yes" : "No",
      }),
      h(
        "div.pair",
        inputs.length > 0 && h("div", h("h3", "Inputs"), h("ul", inputs)),
        examples.length > 0 && h("div", h("h3", "Try"), h("ul", examples)),
      ),
    ),
  );
}
