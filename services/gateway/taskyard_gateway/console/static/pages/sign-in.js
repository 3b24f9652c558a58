// Signs in, with a key or at an OIDC provider, and signs out.
import { pause, Problem, request } from "../api.js";
import { fill, h } from "../dom.js";
import { action, brand, failure, notice } from "../parts.js";
import { keepGrant, kept, login } from "../session.js";

/** The state, nonce and verifier of the sign-in that this tab has begun, and the page to come back to. */
const attempt = kept("attempt");
const gate = (...body) => fill(document.body, h("main.gate", brand(), body));

/** Resolves with who is calling, once they have signed in. */
export async function identify() {
  let refused = await returnFromProvider().catch(failure);
  for (let problem = null; ;) {
    try {
      return await request("console-api/me");
    } catch (error) {
      if (error.passing) {
        if (problem !== (problem = error.message))
          gate(h("h1.unseen", "Connecting"), notice("busy", `${problem} Trying again.`));
        await pause(2000);
        continue;
      }
      if (login.get()?.from_provider)
        refused ??= notice("warn", "Your sign-in has expired. Sign in again to carry on.");
      else if (login.get() || error.status !== 401) refused ??= failure(error);
      login.set(null);
      login.set({ token: await askForKey(refused) });
      problem = refused = null;
    }
  }
}

export function signOut() {
  const url = login.get()?.sign_out_url;
  sessionStorage.clear();
  if (url) location.assign(url);
  else location.reload();
}

async function leaveForProvider() {
  const { url, redirect_uri: home, ...secrets } = await request("console/sign-in/begin");
  // The tab's storage is for one origin, so a sign-in that came back to another could not be checked.
  if (new URL(home).origin !== location.origin)
    throw new Problem(`The provider sends you back to ${home} (TASKYARD_PUBLIC_URL). Open the console there.`);
  attempt.set({ ...secrets, place: location.hash });
  location.assign(url);
}

/** Ends a sign-in if the address holds the provider's answer, which leaves the address first of all. */
async function returnFromProvider() {
  const answer = Object.fromEntries(new URLSearchParams(location.search));
  if (!("code" in answer || "error" in answer)) return;
  const begun = attempt.get();
  attempt.set(null);
  history.replaceState(null, "", location.pathname + (begun?.place ?? ""));
  if (!begun || answer.state !== begun.state)
    throw new Problem("That sign-in did not begin in this tab, so it was not used. Sign in again.");
  if ("error" in answer) {
    const cause = [answer.error, answer.error_description].filter(Boolean).join(": ").replace(/\.$/, "");
    throw new Problem(`The provider did not sign you in (${cause}).`);
  }
  const grant = { type: "code", code: answer.code, verifier: begun.verifier, nonce: begun.nonce };
  keepGrant(await request("console/sign-in/token", { body: { grant } }));
}

async function askForKey(refused) {
  const { provider } = await request("console/sign-in").catch(() => ({}));
  // A header can carry nothing else.
  const rules = { required: true, pattern: "\\s*[!-~]+\\s*", title: "A key has no spaces or accents." };
  const key = h("input", { id: "key", type: "password", autocomplete: "current-password", ...rules });
  const problems = h("div", refused);
  const leave = provider && action("button.button.primary", `Continue with ${provider}`, problems, leaveForProvider);
  document.title = "Sign in · Taskyard";
  return new Promise((resolve) => {
    function submit(event) {
      event.preventDefault();
      resolve(key.value.trim());
    }
    gate(
      h(
        "form.card",
        { onsubmit: submit },
        h("h1", "Sign in"),
        problems,
        leave && [leave, h("p.or", "or")],
        h("label", { for: "key" }, "API key or bearer token"),
        key,
        h(leave ? "button.button" : "button.button.primary", "Sign in"),
        h(
          "p.quiet",
          !leave && ["Or open the link that ", h("code", "taskyard up"), " printed. "],
          "You stay signed in until you close this tab.",
        ),
      ),
    );
    (leave || key).focus();
  });
}
