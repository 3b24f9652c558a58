// One lane of the timeline: a name, bars for when it waited and ran, and where it stands.
import { fill, h, slot } from "../dom.js";
import { duration, words } from "../format.js";
import { icon } from "../icons.js";
import { toneOf } from "../parts.js";

export const KINDS = {
  queue: "Queued",
  approval: "Awaiting approval",
  wait: "Waiting",
  run: "Running",
  failed: "Failed try",
};

/** The seconds that the timeline covers, since 1970. */
export function extentOf({ start, finish }) {
  const to = finish?.time ?? Math.max(Date.now() / 1e3, start.time);
  return { from: start.queued_at, to, whole: Math.max(0.001, to - start.queued_at) };
}

/** Only what has changed is drawn again, since a click is lost if the node under it goes. */
export function lane() {
  const cells = [h("span.name"), h("span.track"), h("span.time")];
  const [showName, showTrack, showState] = cells.map(slot);

  function update({ status, title, id, subtitle, spans, state }, extent) {
    const share = (seconds) => `${Math.max(0, Math.min(100, (100 * seconds) / extent.whole))}%`;
    const bar = ({ kind, from, to }) =>
      h("i", {
        "data-kind": kind,
        title: `${KINDS[kind]}: ${duration(1e3 * ((to ?? extent.to) - from))}`,
        style: { left: share(from - extent.from), width: share((to ?? extent.to) - from) },
      });
    cells[0].dataset.tone = toneOf(status);
    showName([status, title, id, subtitle], () => [
      icon(toneOf(status)),
      h("span.titles", { title: [title, id].filter(Boolean).join(" ") }, h("b", title), id !== title && id && h("code", id)),
      state !== words(status) && h("span.unseen", words(status)),
      subtitle && h("small", { title: subtitle }, subtitle),
    ]);
    showTrack([spans, extent], () => spans.map(bar));
    showState(state, () => state);
  }
  return { cells, update };
}

/** The times at each quarter of the timeline. */
export function drawAxis(node, { whole }) {
  const mark = (quarter) => h("span", quarter ? duration((1e3 * whole * quarter) / 4) : "0");
  fill(node, [0, 1, 2, 3, 4].map(mark));
}
