// A task's events, in pages. Nothing is fetched until the list is opened, nor an event's data until that is.
import { fill, h, keyed } from "../dom.js";
import { duration } from "../format.js";
import { data, failure } from "../parts.js";
import { pager } from "./pager.js";
import { reader } from "./watch.js";

export function events(task) {
  const [list, problem] = [h("div"), h("div")];
  const showRows = keyed(list);
  const pages = pager("events", (to) => {
    offset = to;
    refresh();
  });
  const card = h("div.card.events", list, pages.node);
  const node = h("details.section", { ontoggle: () => refresh() }, h("summary", "Events"), problem, card);
  let offset = 0;
  const refresh = reader(
    task,
    node,
    () => (node.open ? ["events", { offset }] : null),
    (page, error) => {
      fill(problem, error && failure(error));
      if (!page) return;
      showRows(page.rows, row, ({ seq }) => seq);
      pages.update(page);
    },
  );

  function row({ seq, time, type, about }) {
    const since = h("span.quiet", `+${duration(1e3 * (time - task.record.start.time))}`);
    const body = h("div");
    const load = () =>
      task.read("event", { offset: seq - 1 }).then(
        (event) => fill(body, data(event.data)),
        (error) => fill(body, failure(error)),
      );
    const summary = h("summary", since, h("b", type.replace("taskyard.", "")), about);
    return h("details", { ontoggle: ({ target }) => target.open && load() }, summary, body);
  }
  return node;
}
