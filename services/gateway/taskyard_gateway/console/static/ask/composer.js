// The box in which a task is typed. Each thread has a draft, which outlasts the page.
import { newId, request } from "../api.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { action } from "../parts.js";
import { kept } from "../session.js";
import { typed } from "./turn.js";

/** Tells whichever box is on show that a send has changed a draft. The page that sent it may be gone by then. */
const drafts = new EventTarget();

/** `thread` gives the thread's id, or null before its first turn. `onSent` gets `{task_id, thread_id}`. */
export function composer({ me, signal, thread, onSent }) {
  const draftOf = (id) => kept("draft", me.caller, id);
  const unsent = kept("unsent", me.caller);
  const problems = h("div");
  const box = h("textarea", { "aria-label": "Task", rows: 1, autofocus: true, oninput: save, onkeydown: sendOnEnter });
  const button = action("button.button.primary.send", icon("send"), problems, submit);
  button.ariaLabel = "Run";

  function save() {
    draftOf(thread()).set(box.value || null);
  }

  function load() {
    const text = draftOf(thread()).get() ?? "";
    if (box.value !== text) box.value = text;
  }

  function sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    button.click();
  }

  async function submit() {
    const [whole, text, from] = [box.value, box.value.trim(), thread()];
    if (!text) return;
    // The same words keep their ids until they are taken, so sending them again cannot run them twice.
    if (unsent.get()?.body.text !== text || unsent.get().from !== from)
      unsent.set({ from, body: { text, task_id: newId(), thread_id: from ?? newId() } });
    const sent = await request("console-api/ask", { body: unsent.get().body });
    unsent.set(null);
    typed(me, sent.task_id).set({ text, warning: sent.warning });
    // Only what was sent leaves the draft. What has been typed since then stays.
    const draft = draftOf(from).get() ?? "";
    const rest = (draft.startsWith(whole) ? draft.slice(whole.length).trimStart() : draft) || null;
    draftOf(from).set(signal.aborted ? rest : null);
    if (!signal.aborted) {
      draftOf(sent.thread_id).set(rest);
      onSent(sent);
      box.focus({ preventScroll: true });
    }
    drafts.dispatchEvent(new Event("change"));
  }

  /** Puts text in the box as typing would, so that Undo brings back what was there. */
  function write(text) {
    box.focus({ preventScroll: true });
    box.select();
    if (!document.execCommand("insertText", false, text)) box.value = text;
    save();
  }

  drafts.addEventListener("change", load, { signal });
  load();
  return {
    node: h("div.dock", problems, h("div.composer", box, button)),
    box,
    write,
    save,
    send: () => button.click(),
  };
}
