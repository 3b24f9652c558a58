// A page of entries that open, in groups, with a search. An entry outlives each change of the list, and the page too,
// so that it stays open and keeps what was typed in it.
import { poll } from "../api.js";
import { fill, h, keyed, slot } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { address, empty, failure, heading, loading, section } from "../parts.js";

const SHOWN_AT_A_TIME = 200;
/** By page, and then by key. */
const remembered = new Map();

const wordsOf = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .split(/[^\p{L}\p{N}]+/u)
    .filter(Boolean);

/** Each word that is searched for must begin a word of the text, give or take a plural's "s". */
function matches(wanted, text) {
  const known = ` ${wordsOf(text).join(" ")}`;
  // Scripts that put no space between words have no beginnings to find.
  return wanted.every((word) => known.includes(/^[a-z\d]/.test(word) ? ` ${word.replace(/(?<=...)s$/, "")}` : word));
}

/**
 * - `load()` gives the items. `keyOf`, `nameOf`, `groupOf` and `textOf` each take one. `textOf` gives a text to
 *   search, or a list of which one must match.
 * - `summary(item)` draws an entry's line. An item that has left the list stays while it is open, with `isGone` set.
 * - `detail(reload)` is called when an entry first opens, and gives `{node, update(item)}`.
 * - `none` is the title and the text to show if there are no items, and `notes` goes above the list.
 *
 * The address may hold `text` to search for, and the `name` of an entry to open.
 */
export function entryPage(page, { query, signal }, { title, lead, noun, none, notes, seconds, load, ...of }) {
  if (!remembered.has(page)) remembered.set(page, { entries: new Map() });
  const memory = remembered.get(page);
  const { entries } = memory;
  const about = { type: "search", placeholder: `Search ${noun}s`, "aria-label": "Search", value: query.get("text") };
  const search = h("input", { ...about, oninput: searchAgain });
  const [list, rest, problems] = [h("div.stack"), h("div", loading()), h("div")];
  const [showGroups, showRest, showProblem] = [keyed(list), slot(rest), slot(problems)];
  const groups = new Map();
  let [round, most, listed] = [0, SHOWN_AT_A_TIME];

  async function refresh() {
    const mine = ++round;
    const items = await load();
    if (mine !== round || signal.aborted) return;
    const isFirst = !listed;
    const now = new Map(items.map((item) => [of.keyOf(item), item]));
    for (const [key, item] of now) {
      if (!entries.has(key))
        entries.set(
          key,
          entry(of, () => memory.reload()),
        );
      entries.get(key).update(item);
    }
    const keys = [...now.keys()];
    for (const [index, key] of (listed ?? []).entries()) {
      const gone = !now.has(key) && entries.get(key);
      if (!gone?.node?.open) continue;
      gone.update({ ...gone.item, isGone: true });
      keys.splice(index, 0, key);
    }
    listed = keys;
    const named =
      isFirst && listed.map((key) => entries.get(key)).find(({ item }) => of.nameOf(item) === query.get("name"));
    if (named) most = Math.max(most, listed.indexOf(of.keyOf(named.item)) + 1);
    draw();
    if (named) named.reveal();
  }

  function draw() {
    if (!listed) return;
    const wanted = wordsOf(search.value);
    const found = listed
      .map((key) => entries.get(key))
      .filter(({ item }) => !wanted.length || [of.textOf(item)].flat().some((text) => matches(wanted, text)));
    const byGroup = Map.groupBy(found.slice(0, most), ({ item }) => of.groupOf(item));
    showGroups([...byGroup.keys()], (name) => group(name).node);
    for (const [name, own] of byGroup) group(name).show(own);
    const more = h("button.button.small", { type: "button", onclick: showMore }, "Show more");
    showRest([listed.length > 0, found.length > 0, found.length > most], () => [
      !listed.length && empty(page, ...none),
      listed.length > 0 && !found.length && empty(page, `No ${noun}s match`, "Try other words."),
      found.length > most && more,
    ]);
  }

  function group(name) {
    if (!groups.has(name)) {
      const [size, card] = [h("small"), h("div.card")];
      const showEntries = keyed(card);
      const show = (own) => {
        fill(size, count(own.length, noun));
        showEntries(
          own,
          ({ node }) => node,
          (each) => each,
        );
      };
      groups.set(name, { node: section([name, size], card), show });
    }
    return groups.get(name);
  }

  function showMore() {
    most += SHOWN_AT_A_TIME;
    draw();
  }

  function searchAgain() {
    history.replaceState(null, "", address(page, { text: search.value }));
    draw();
  }

  function report(error) {
    showProblem(error?.message, () => error && failure(error));
    if (!listed) fill(rest);
  }

  memory.reload = () => refresh().then(() => report(null), report);
  poll(signal, seconds, refresh, report);
  return h(`div.page.entries.${page}`, heading(title, lead, search), problems, notes, list, rest);
}

function entry(of, reload) {
  const line = h("summary");
  const showLine = slot(line);
  const node = h("details.entry", { ontoggle: () => update(self.item) }, line);
  let detail;

  function update(item) {
    self.item = item;
    const drawn = h("div", of.summary(item), icon("open"));
    showLine(drawn.textContent, () => [...drawn.children]);
    if (!node.open) return;
    if (!detail) node.append((detail = of.detail(reload)).node);
    detail.update(item);
  }

  function reveal() {
    node.open = true;
    line.focus();
  }

  const self = { node, update, reveal };
  return self;
}
