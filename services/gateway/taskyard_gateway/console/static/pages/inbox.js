// The inbox: every approval and question that waits for a person, oldest first.
import { poll } from "../api.js";
import { fill, h, slot } from "../dom.js";
import { count } from "../format.js";
import { cards } from "../inbox/cards.js";
import { counted, waitingPage } from "../inbox/waiting.js";
import { address, empty, heading, loading } from "../parts.js";

/** A long loop must not hide the tasks behind it. */
const CARDS_A_TASK = 10;
/** For the cursor of each page that was reached by Next, that of the page before. */
const earlier = new Map();
/** The card that was last used, and where it was on the screen, for coming back to it. */
let place;

export function inbox({ me, query, signal, showWaiting }) {
  const [cursor, text, here] = [query.get("after"), query.get("text"), location.hash];
  const [list, rest, summary] = [h("div.stack"), h("div", loading()), h("p.summary", { role: "status" })];
  const [read, showCards, showRest] = [
    waitingPage(me, { cursor, text }, signal),
    cards(list, me, reload, CARDS_A_TASK),
    slot(rest),
  ];
  const showSummary = slot(summary);
  const [oldest, previous, next] = ["Oldest", "Previous", "Next"].map((label) =>
    h("a.button", { role: "link" }, label),
  );
  let [reading, latest] = [Promise.resolve()];

  function point(link, after, isThere) {
    if (isThere) link.href = address("inbox", { text, after });
    else link.removeAttribute("href");
    link.ariaDisabled = isThere ? null : "true";
  }

  /** One reading at a time, so that an older one never has the last word. */
  const load = () => (reading = reading.catch(() => {}).then(async () => show(await read())));

  function reload() {
    load().then(() => report(null), report);
  }

  function show(page) {
    if (signal.aborted) return;
    const isFirst = !latest;
    const { asked, total, callingTools } = (latest = page);
    showCards(asked);
    if (!text) showWaiting(total);
    point(next, page.cursor, page.cursor);
    if (page.cursor) earlier.set(page.cursor, cursor);
    showRest([asked.length > 0, total > 0, callingTools], () => [
      !asked.length && nothing(total),
      callingTools > 0 && h("p.quiet", `Not shown: ${count(callingTools, "task")} whose caller must run a tool.`),
    ]);
    if (isFirst && place?.address === here) goBack();
  }

  function nothing(total) {
    if (total && cursor) return empty("inbox", "Nothing more on this page", "Older tasks still wait. Choose Oldest.");
    if (text) return empty("inbox", "No waiting task matches", "Try other words, or a task's id.");
    return empty("inbox", "Nothing is waiting", "A step that needs a person's approval or answer shows here.");
  }

  /** An error takes the count's place, since a notice above the cards would move them. */
  function report(error) {
    if (!latest) fill(rest);
    const total = latest?.total;
    showSummary([error?.message, total], () =>
      error
        ? h("span", { "data-tone": "bad", title: error.message }, error.message)
        : total > 0 && [h("b", counted(total)), total === 1 ? " task waits" : " tasks wait", ", oldest first"],
    );
  }

  function remember({ target }) {
    const card = target.closest(".asking");
    if (card) place = { address: here, key: card.dataset.key, top: card.getBoundingClientRect().top };
  }

  function goBack() {
    const card = [...list.children].find((each) => each.dataset.key === place.key);
    if (!card) return;
    scrollBy(0, card.getBoundingClientRect().top - place.top);
    card.querySelector("a").focus({ preventScroll: true });
  }

  function onkeydown({ key, isComposing, target }) {
    if (key === "Enter" && !isComposing) location.hash = address("inbox", { text: target.value.trim() });
  }

  for (const name of ["click", "input"]) list.addEventListener(name, remember);
  point(oldest, null, cursor);
  point(previous, earlier.get(cursor), earlier.has(cursor));
  point(next);
  poll(signal, 3, load, report);
  const lead = me.operator
    ? "Approvals and questions. Nothing here goes on until you decide or answer."
    : "Your steps that wait for an operator, or for your answer.";
  const search = { type: "search", placeholder: "Words or an id, then Enter", "aria-label": "Search", maxlength: 256 };
  const oninput = ({ target }) => text && !target.value && (location.hash = address("inbox"));
  return h(
    "div.page.inbox",
    heading("Inbox", lead, h("input", { ...search, value: text, autofocus: !!text, onkeydown, oninput })),
    // The pages are chosen above the cards, where no card that arrives can move the buttons.
    h("div.pager", summary, oldest, previous, next),
    list,
    rest,
  );
}
