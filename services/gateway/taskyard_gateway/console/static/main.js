// Signs in, draws the frame, and shows the page that the address names.
import { connection, hasKey, pause, poll, request, setKey, takeToken } from "./api.js";
import { fill, h, slot } from "./dom.js";
import { icon } from "./icons.js";
import { counted, waitingCount } from "./inbox/waiting.js";
import { ask } from "./pages/ask.js";
import { catalog } from "./pages/catalog.js";
import { inbox } from "./pages/inbox.js";
import { mesh } from "./pages/mesh.js";
import { schedules } from "./pages/schedules.js";
import { signIn } from "./pages/sign-in.js";
import { task } from "./pages/task.js";
import { tasks } from "./pages/tasks.js";
import { templates } from "./pages/templates.js";
import { address, empty, notice } from "./parts.js";
import { words } from "./format.js";

const MENU = { ask, tasks, inbox, templates, schedules, catalog, mesh };
const PAGES = new Map(Object.entries({ ...MENU, task }));
const brand = () => h("span.brand", h("img", { src: "console/mark.svg", alt: "" }), h("span", "Taskyard"));

async function identify() {
  let problem = null;
  for (;;) {
    try {
      return await request("me");
    } catch (error) {
      if (error.passing) {
        if (problem !== (problem = error.message))
          fill(document.body, h("main.gate", brand(), notice("busy", `${problem} Trying again.`)));
        await pause(2000);
      } else {
        problem = null;
        const refused = (hasKey() || error.status !== 401) && error;
        setKey(null);
        setKey(await signIn(brand(), refused));
      }
    }
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("taskyard.theme", dataset.theme);
}

function signOut() {
  setKey(null);
  location.reload();
}

takeToken();
// Pasting the link into a tab that already shows the console loads nothing by itself.
addEventListener("hashchange", (event) => {
  if (!takeToken()) return;
  event.stopImmediatePropagation();
  location.reload();
});
const me = await identify();
const [main, banner, waiting] = [h("main", { tabindex: -1 }), h("div.banner"), h("span.count")];
const tool = (name, label, onclick) =>
  h("button.tool", { type: "button", "aria-label": label, title: label, onclick }, icon(name));
const links = Object.keys(MENU).map((name) =>
  h("a", { href: address(name), "data-page": name }, icon(name), words(name), name === "inbox" && waiting),
);
fill(
  document.body,
  h("button.button.skip", { type: "button", onclick: () => main.focus() }, "Skip to the page"),
  h(
    "aside.side",
    brand(),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.me",
      h("span.avatar", { "aria-hidden": "true" }, [...me.caller][0].toUpperCase()),
      h("span.who", h("b", me.caller), h("small", me.operator ? "Operator" : "Caller")),
      tool("theme", "Switch theme", switchTheme),
      hasKey() && tool("leave", "Sign out", signOut),
    ),
  ),
  h("div.sheet", banner, main),
);

const showBanner = slot(banner);
const reconnecting = (lost) => lost && notice("busy", "Reconnecting to the gateway. What you see may be out of date.");
connection.addEventListener("offline", () => showBanner(true, reconnecting));
connection.addEventListener("online", () => showBanner(false, reconnecting));
connection.addEventListener("signed-out", () => location.reload());

const showWaiting = (total) => fill(waiting, total > 0 && counted(total));
const forever = new AbortController().signal;
poll(
  forever,
  5,
  async () => showWaiting(await waitingCount(me)),
  (error) => error && fill(waiting),
);

let visit;
function route() {
  const first = !visit;
  visit?.abort();
  visit = new AbortController();
  const [path, search] = location.hash.slice(2).split("?");
  const name = path === "approvals" ? "inbox" : path || "ask";
  const page = PAGES.get(name) ?? (() => empty("off", "No such page", "Choose one from the menu."));
  document.title = `${PAGES.has(name) ? words(name) : "No such page"} · Taskyard`;
  for (const link of links) link.ariaCurrent = [name, `${name}s`].includes(link.dataset.page) ? "page" : null;
  fill(main, page({ me, query: new URLSearchParams(search), signal: visit.signal, showWaiting }));
  scrollTo(0, 0);
  (main.querySelector("[autofocus]") ?? (first ? null : main))?.focus({ preventScroll: true });
}
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const field = main.querySelector("textarea, [type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || !field || event.target.matches("input, textarea")) return;
  event.preventDefault();
  field.focus();
});
route();
