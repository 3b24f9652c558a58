// Signs in, draws the frame, and shows the page that the address names.
import { connection, poll, request } from "./api.js";
import { fill, h, slot } from "./dom.js";
import { keepFocus } from "./focus.js";
import { words } from "./format.js";
import { icon } from "./icons.js";
import { counted, waitingCount } from "./inbox/waiting.js";
import { ask } from "./pages/ask.js";
import { catalog } from "./pages/catalog.js";
import { inbox } from "./pages/inbox.js";
import { mesh } from "./pages/mesh.js";
import { schedules } from "./pages/schedules.js";
import { identify, signOut } from "./pages/sign-in.js";
import { task } from "./pages/task.js";
import { tasks } from "./pages/tasks.js";
import { templates } from "./pages/templates.js";
import { address, brand, empty, heading, notice } from "./parts.js";
import { login, takeToken } from "./session.js";

const MENU = { ask, tasks, inbox, templates, schedules, catalog, mesh };
const PAGES = new Map(Object.entries({ ...MENU, task }));

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("taskyard.theme", dataset.theme);
}

takeToken();
// Pasting the link into a tab that already shows the console loads nothing by itself.
addEventListener("hashchange", (event) => {
  if (!takeToken()) return;
  event.stopImmediatePropagation();
  location.reload();
});
const me = await identify();
const [main, banner, waiting] = [
  h("main", { tabindex: -1 }),
  h("aside.banner", { "aria-label": "Connection" }),
  h("span.count"),
];
const role = h("small");
const tool = (name, label, onclick) =>
  h("button.tool", { type: "button", "aria-label": label, title: label, onclick }, icon(name));
const links = Object.keys(MENU).map((name) =>
  h("a", { href: address(name), "data-page": name }, icon(name), words(name), name === "inbox" && waiting),
);
fill(
  document.body,
  h(
    "header.side",
    h("button.button.skip", { type: "button", onclick: () => main.focus() }, "Skip to the page"),
    brand(),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.me",
      h("span.avatar", { "aria-hidden": "true" }, [...me.caller][0].toUpperCase()),
      h("span.who", h("b", { title: me.caller }, me.caller), role),
      tool("theme", "Switch theme", switchTheme),
      login.get() && tool("leave", "Sign out", signOut),
    ),
  ),
  h("div.sheet", banner, main),
);

keepFocus(main);

const showBanner = slot(banner);
function showStanding(isOffline) {
  fill(role, me.operator === null ? "Role unknown" : me.operator ? "Operator" : "Caller");
  const lost = () => notice("busy", "Reconnecting to the gateway. What you see may be out of date.");
  const down = () =>
    notice("warn", `Part of the mesh is down. ${me.problem} `, h("a", { href: address("mesh") }, "See which"));
  showBanner(isOffline || me.problem, () => (isOffline ? lost() : me.problem && down()));
}
showStanding(false);
connection.addEventListener("offline", () => showStanding(true));
connection.addEventListener("online", () => showStanding(false));
connection.addEventListener("signed-out", () => location.reload());

const showWaiting = (total) => fill(waiting, total > 0 && counted(total));
const forever = new AbortController().signal;
poll(
  forever,
  5,
  async () => showWaiting(await waitingCount(me)),
  (error) => error && fill(waiting),
);

/** The policy can change at any time. While the mesh cannot tell the role, the last that it told stands. */
async function checkRole() {
  const [was, { operator, problem }] = [me.operator, await request("console-api/me")];
  Object.assign(me, { operator: operator ?? was, problem });
  showStanding(false);
  if (!!was !== !!me.operator) route();
}
setTimeout(() => poll(forever, 3, checkRole, () => {}), 3e3);

let visit;
history.scrollRestoration = "manual"; // A page has no height until it has loaded, so it restores its own place.
function route() {
  const first = !visit;
  visit?.abort();
  visit = new AbortController();
  const [path, search] = location.hash.slice(2).split("?");
  const name = path === "approvals" ? "inbox" : path || "ask";
  const page =
    PAGES.get(name) ??
    (() => h("div.page", heading("No such page"), empty("off", "Nothing is here", "Choose a page from the menu.")));
  document.title = `${PAGES.has(name) ? words(name) : "No such page"} · Taskyard`;
  for (const link of links) link.ariaCurrent = [name, `${name}s`].includes(link.dataset.page) ? "page" : null;
  fill(main, page({ me, query: new URLSearchParams(search), signal: visit.signal, showWaiting }));
  scrollTo(0, 0);
  (main.querySelector("[autofocus]") ?? (first ? null : main))?.focus({ preventScroll: true });
}
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const field = main.querySelector("textarea, [type=search]");
  if (
    event.key !== "/" ||
    event.ctrlKey ||
    event.metaKey ||
    !field ||
    event.target.matches("input:not([type=checkbox]), textarea, select")
  )
    return;
  event.preventDefault();
  field.focus();
});
route();
