// The small pieces that every page is made of.
import { searchOf } from "./api.js";
import { fill, h } from "./dom.js";
import { exact, moment, relative, words } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  running: "busy",
  waiting: "hold",
  completed: "good",
  reused: "good",
  partial: "warn",
  needs_input: "warn",
  failed: "bad",
  rejected: "bad",
  cancelled: "off",
  skipped: "off",
  not_taken: "off",
  dropped: "off",
  caught: "warn",
};

export const brand = () => h("span.brand", h("img", { src: "console/mark.svg", alt: "" }), h("span", "Taskyard"));
export const toneOf = (status) => TONES[status] ?? "idle";
export const badge = (tone, text) => h("span.badge", { "data-tone": tone }, icon(tone), text);
export const status = (name) => badge(toneOf(name), words(name));
export const chip = (text) => h("code.chip", text);
export const risk = (level) => h("span.risk", { "data-risk": level }, `${words(level)} risk`);
export const data = (value) => h("pre.data", { tabindex: 0 }, exact(value));
export const when = (time) =>
  h("time", { datetime: new Date(time).toISOString(), title: moment(time) }, relative(time));
export const heading = (title, lead, ...actions) =>
  h("header.heading", h("div", h("h1", title), lead && h("p", lead)), h("div.actions", actions));
export const section = (title, ...body) => h("section.section", h("h2", title), body);
export const empty = (name, title, text) => h("div.empty", icon(name), h("h2", title), h("p", text));
export const loading = () => h("p.loading", { role: "status" }, icon("busy"), "Loading…");
export const notice = (tone, ...body) =>
  h("div.notice", { "data-tone": tone, role: tone === "bad" ? "alert" : "status" }, icon(tone), h("div", body));
export const failure = (error) => notice("bad", error.message);

/** A list of `{name: value}`, less those that are empty. */
export const facts = (kind, named) =>
  h(
    `dl.${kind}`,
    Object.entries(named).map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
  );

export const table = (columns, body) =>
  h(
    "div.card.scroll",
    { tabindex: 0 }, // If it is too wide for a phone, the arrow keys must be able to scroll it.
    h(
      "table.rows",
      h(
        "thead",
        h(
          "tr",
          columns.map((name) => h("th", name)),
        ),
      ),
      body,
    ),
  );

export function outsideLink(url, kind, ...body) {
  if (!/^https?:\/\//i.test(url)) return h("span", body);
  return h(kind, { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, body);
}

export const address = (page, query = {}) => `#/${page}?${searchOf(query)}`.replace(/\?$/, "");

/** A button that takes one click at a time, and shows in `problems` why its work failed. */
export function action(kind, label, problems, work) {
  const button = h(kind, { type: "button" }, label);
  button.addEventListener("click", async (event) => {
    // The second click of a double click would repeat or undo the first, or confirm a question that nobody has read.
    if (button.ariaDisabled || event.detail > 1) return;
    button.ariaDisabled = "true"; // `disabled` would drop the focus.
    fill(problems);
    await work().catch((error) => fill(problems, failure(error)));
    button.ariaDisabled = null;
  });
  return button;
}

/** Puts what became of a card in place of its controls. It keeps its height, and the focus. */
export function settle(card, footer, tone, text) {
  const hadFocus = card.contains(document.activeElement);
  card.style.minHeight = `${card.getBoundingClientRect().height}px`;
  card.dataset.decided = "";
  fill(footer, notice(tone, text));
  if (hadFocus) footer.focus({ preventScroll: true });
}
