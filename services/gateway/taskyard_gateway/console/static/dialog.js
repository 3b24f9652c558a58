// Asks before something that cannot be taken back. The browser's own modal dialog keeps the focus inside it.
import { newId } from "./api.js";
import { h } from "./dom.js";
import { action } from "./parts.js";

/**
 * Opens a dialog, and resolves with whether it was confirmed. Escape, the other button and leaving the page all decline.
 *
 * - `body` says exactly what will be touched. It may hold fields, which must be valid before it confirms.
 * - `confirm` and `decline` label the buttons. `danger` makes the first red, and starts the focus on the second.
 * - `work`, if given, runs on confirming while the dialog stays open. If it throws, the dialog shows why, and keeps
 *   what was typed.
 */
export function confirmation({ title, body, confirm, decline = "Go back", danger = false, work = async () => {} }) {
  const [id, opener, problems] = [newId(), document.activeElement, h("div")];
  let working = null;
  const yes = action(`button.button.${danger ? "danger" : "primary"}`, confirm, problems, async () => {
    if (!form.reportValidity()) return;
    await (working = Promise.resolve(work()));
    dialog.close();
  });
  const no = h("button.button", { type: "button", onclick: () => yes.ariaDisabled || dialog.close() }, decline);
  const form = h(
    "form",
    { onsubmit: (event) => (event.preventDefault(), yes.click()) },
    h("h2", { id: `${id}-title` }, title),
    h("div.dialog-body", { id: `${id}-body` }, body),
    problems,
    h("div.actions", no, yes),
  );
  const about = { role: "alertdialog", "aria-labelledby": `${id}-title`, "aria-describedby": `${id}-body` };
  // Work that has been sent cannot be declined any more.
  const dialog = h(
    "dialog.dialog",
    { ...about, oncancel: (event) => yes.ariaDisabled && event.preventDefault() },
    form,
  );
  const leave = () => dialog.close();
  addEventListener("hashchange", leave);
  document.body.append(dialog);
  dialog.showModal();
  (form.querySelector("[autofocus]") ?? (danger ? no : yes)).focus();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      removeEventListener("hashchange", leave);
      dialog.remove();
      if (!opener?.isConnected) document.querySelector("main")?.focus({ preventScroll: true });
      // If it was closed in mid-work, the answer is still what came of that work.
      resolve(working?.then(() => true).catch(() => false) ?? false);
    });
  });
}
