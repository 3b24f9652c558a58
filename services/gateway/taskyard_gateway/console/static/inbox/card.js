// What an approval's card and a question's share: the frame, and finding out what became of the step.
import { pause, request } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { address, notice, settle } from "../parts.js";

const LONGEST_PAUSE_MS = 30e3;
/** The controls that hold typed text, by their card's key. They outlive the page, so the text does too. */
const drafts = new Map();

export function keyOf({ caller, approval, question }) {
  const { task_id, step, id, expires_at } = approval ?? question;
  return JSON.stringify([caller, task_id, step, id ?? expires_at]);
}

/** Makes a change to the page, and scrolls so that the card under the pointer stays where it was. */
export function steadily(change) {
  const pointedAt = document.querySelector(".asking:hover");
  const before = pointedAt?.getBoundingClientRect().top;
  change();
  if (pointedAt?.isConnected) scrollBy(0, pointedAt.getBoundingClientRect().top - before);
}

/**
 * The parts of a card. `outcomeOf(history)` gives null while the step still asks, and else `{text, tone, open}`, where
 * `open` says that more may come of it.
 */
export function card(asked, me, outcomeOf) {
  const { task_id: id, step, expires_at } = asked.approval ?? asked.question;
  const [key, owner] = [keyOf(asked), asked.caller === me.caller ? null : asked.caller];
  const [link, footer] = [h("a", { href: address("task", { id, owner }) }, id), h("footer", { tabindex: -1 })];
  const problems = h("div");
  const history = { events: [], last: 0 };
  /** `sent` is what this page last sent, once that may have arrived. */
  const state = { said: null, sent: null, isSending: false };
  let following = null;

  async function look() {
    const query = { task_id: id, step, owner, after: history.last };
    const { events, last, ...now } = await request("console-api/step", { query });
    const unseen = events.filter(({ seq }) => seq > history.last);
    Object.assign(history, now, { events: [...history.events, ...unseen], last: Math.max(last, history.last) });
    return outcomeOf(history, state.sent);
  }

  function conclude({ tone, text }) {
    if (state.said === text) return;
    state.said = text;
    drafts.delete(key);
    steadily(() => {
      settle(footer.parentElement, footer, tone, text);
      fill(problems);
    });
  }

  const warn = (tone, text) => steadily(() => fill(problems, text && notice(tone, text)));

  /** Shows what became of the step, until that can change no more. A later call ends an earlier one. */
  async function follow(ifStillAsked = () => {}) {
    const mine = (following = Symbol());
    for (let wait = 250; footer.isConnected && mine === following; wait = Math.min(wait * 2, LONGEST_PAUSE_MS)) {
      try {
        const outcome = await look();
        if (mine !== following) return;
        if (outcome) conclude(outcome);
        else ifStillAsked();
        if (!outcome?.open) break;
      } catch (error) {
        if (mine !== following) return;
        if (!error.passing) {
          if (!state.said) conclude({ tone: "warn", text: `Step ${step} cannot be read. ${error.message}` });
          break;
        }
      }
      await pause(wait);
    }
    if (mine === following) following = null;
  }

  /**
   * Sends a decision or an answer. `sent` is `{noun, done}` and whatever `outcomeOf` needs. With no reply, it may or
   * may not have arrived, so the step's own events are asked.
   */
  async function send(sent, path, options) {
    if (state.isSending || state.said) return;
    state.isSending = true;
    following = null;
    warn();
    try {
      await request(path, { ...options, query: { owner, ...options.query } });
      state.sent = sent;
      conclude({ tone: "good", text: sent.done });
      follow();
    } catch (error) {
      const isRefused = !error.passing || error.status === 429;
      if (isRefused && error.code !== "conflict") throw error;
      state.sent = { ...sent, isLate: isRefused };
      const unknown = `Your ${sent.noun} got no reply. ${error.message}`;
      const stillAsked = `${unknown} Step ${step} still waits. It is safe to send it again.`;
      warn(isRefused ? "bad" : "busy", isRefused ? error.message : `${unknown} Finding out whether it arrived.`);
      follow(() => isRefused || warn("bad", stillAsked));
    } finally {
      state.isSending = false;
    }
  }

  return {
    footer,
    problems,
    send,
    warn,
    facts: { Task: link, Step: step, Expires: moment(expires_at * 1e3) },
    /** Gives the control that `make` gave before, if something was typed in it. */
    draft(make) {
      const kept = drafts.get(key) ?? make();
      (kept.node ?? kept).addEventListener("input", () => drafts.set(key, kept), { once: true });
      return kept;
    },
    retitle: (title) => title && title !== link.textContent && steadily(() => fill(link, title)),
    /** For a card that is no longer listed: finds out whether someone else has settled it. */
    check: () => state.said || state.isSending || following || follow(),
  };
}
