// The filters of the list of tasks. They have the same names in the address as in `GET /job`.
import { fill, h } from "../dom.js";
import { words } from "../format.js";
import { icon } from "../icons.js";

const STATUSES = ["running", "waiting", "completed", "partial", "failed", "cancelled", "needs_input", "planned"];
const AGES = { "": "Any time", "15m": "Last 15 minutes", "1h": "Last hour", "24h": "Last day", "7d": "Last week" };
const NAMES = ["text", "status", "capability", "owner", "parent", "since", "until"];
const TYPING_MS = 250;

export const filtersIn = (query) => ({
  ...Object.fromEntries(NAMES.map((name) => [name, query.get(name) ?? ""])),
  labels: query.getAll("labels"),
});

/** Draws the controls for `filters`. `change` gets the filters that changed, and whether they are still being typed. */
export function filterBar(me, filters, signal, change) {
  let timer;
  signal.addEventListener("abort", () => clearTimeout(timer));

  function field(name, label, more = {}) {
    function typedIn() {
      clearTimeout(timer);
      timer = setTimeout(() => change(typed(), true), TYPING_MS);
    }
    const about = { name, "aria-label": label, autocomplete: "off", spellcheck: "false" };
    return h("input", { ...about, value: filters[name] === "*" ? "" : filters[name], oninput: typedIn, ...more });
  }
  const select = (label, options, value, onchange) =>
    h(
      "select",
      { "aria-label": label, onchange: (event) => onchange(event.target.value) },
      Object.entries(options).map(([each, text]) => h("option", { value: each, selected: each === value }, text)),
    );
  const fields = [
    field("text", "Search", { type: "search", placeholder: "Search by words or id", maxlength: 256 }),
    field("capability", "Capability", { placeholder: "Any capability or tool" }),
    me.operator && field("owner", "Caller", { placeholder: "Any caller", list: "callers" }),
  ].filter(Boolean);
  const typed = () => Object.fromEntries(fields.map(({ name, value }) => [name, value.trim()]));

  const label = h("input", { "aria-label": "Label", placeholder: "name=value", autocomplete: "off" });
  label.addEventListener("input", () => label.setCustomValidity(""));
  label.addEventListener("change", () => {
    const text = label.value.trim();
    if (!text) return;
    label.setCustomValidity(/^[^=]+=/.test(text) ? "" : "Write a label as name=value.");
    if (!label.reportValidity()) return;
    label.value = "";
    addLabel(text);
  });
  const addLabel = (text) => set({ labels: [...new Set([...filters.labels, text])] });

  const moment = (name, text) => {
    const onchange = ({ target }) => set({ [name]: target.value && new Date(target.value).toISOString() });
    return h("label", text, h("input", { type: "datetime-local", value: localTime(filters[name]), onchange }));
  };
  const range = h("div.range");
  const showRange = (isShown) => fill(range, isShown && [moment("since", "From"), moment("until", "Before")]);
  // An address may hold an age that the menu lacks.
  const isAge = /^[\d.]+[a-z]+$/.test(filters.since);
  const ages = { ...AGES, ...(isAge && !AGES[filters.since] && { [filters.since]: `Last ${filters.since}` }) };
  const isRange = !!filters.until || !Object.hasOwn(ages, filters.since);
  const started = select("Started", { ...ages, range: "Between…" }, isRange ? "range" : filters.since, (value) => {
    set({ since: value === "range" ? "" : value, until: "" });
    showRange(value === "range");
  });
  const statuses = { "": "Any status", ...Object.fromEntries(STATUSES.map((name) => [name, words(name)])) };
  const state = select("Status", statuses, filters.status, (status) => set({ status }));

  const [chips, callers] = [h("div.actions.chips"), h("datalist", { id: "callers" })];
  const chip = (text, without) =>
    h(
      "button.button.small",
      { type: "button", "aria-label": `Remove the filter ${text}`, onclick: () => (label.focus(), set(without)) },
      h("span", text),
      icon("close"),
    );
  function showChips() {
    fill(
      chips,
      filters.parent && chip(`Sub-tasks of ${filters.parent}`, { parent: "" }),
      filters.labels.map((text) => chip(text, { labels: filters.labels.filter((each) => each !== text) })),
    );
  }

  function set(changes) {
    clearTimeout(timer);
    change({ ...typed(), ...changes }, false);
    showChips();
  }

  const known = new Set();
  function offerCallers(names) {
    for (const name of names) if (known.size < known.add(name).size) callers.append(h("option", { value: name }));
  }

  showChips();
  showRange(isRange);
  offerCallers([me.caller]);
  const [search, ...others] = fields;
  const rows = [
    h("div.filters", search, state, started),
    h("div.filters", [...others, label].map(prefixed)),
    range,
    chips,
  ];
  return { node: h("search.finder", rows, callers), addLabel, offerCallers };
}

const prefixed = (input) => h("label.prefixed", h("span", input.ariaLabel), input);

/** A time as `datetime-local` takes it: in the browser's zone, to the minute. With no zone, the mesh reads UTC. */
function localTime(text) {
  if (!/^\d{4}-/.test(text)) return "";
  const date = new Date(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
  return isNaN(date) ? "" : new Date(date - date.getTimezoneOffset() * 60e3).toISOString().slice(0, 16);
}
