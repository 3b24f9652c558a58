// Requests to the gateway.
import { keepGrant, login } from "./session.js";

const RENEW_AGAIN_MS = 10e3;

/** Tells the page of `signed-out`, and of `online` and `offline`. */
export const connection = new EventTarget();

// A browser would take the ids "." and ".." out of a path.
export const segment = (id) => ([".", ".."].includes(id) ? "%FF" : "") + encodeURIComponent(id);
export const job = (id, verb) => `job/${segment(id)}${verb ? `/${verb}` : ""}`;
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export class Problem extends Error {
  constructor(message, status = 0, code = "") {
    super(message);
    Object.assign(this, { status, code, passing: !status || status === 429 || status >= 500 });
  }
}

/** An integer too large for JavaScript keeps its digits, since an approval must show what will run. */
export const parse = (text) => JSON.parse(text, MAY_BE_HUGE.test(text) ? keepDigits : undefined);
// A reviver makes parsing many times slower, which shows on a long loop's events.
const MAY_BE_HUGE = /(?:^|[\s:,[])-?(?:\d{16}|[\d.]+e\+?\d+(?:$|[\s,\]}]))/i;
const keepDigits = (_, value, context) =>
  typeof value === "number" && Math.abs(value) >= 2 ** 53 && context ? JSON.rawJSON(context.source) : value;

/** A query string, less the values that are empty. A list repeats its name. */
export const searchOf = (query) =>
  new URLSearchParams(
    Object.entries(query).flatMap(([name, values]) =>
      [values].flat().flatMap((value) => (value ? [[name, value]] : [])),
    ),
  );

/** Sends a request with the tab's login. A provider's token is renewed before it expires, and if it is refused. */
export async function send(path, options = {}) {
  if (path.startsWith("console/")) return sendAs(null, path, options);
  if (isPast(login.get()?.expires_at)) await renew();
  else if (isPast(login.get()?.renew_at)) await renew().catch(() => {}); // The token still works meanwhile.
  const { token, expires_at: expiry } = login.get() ?? {};
  try {
    if (isPast(expiry)) throw new Problem("Your sign-in has expired.", 401);
    return await sendAs(token, path, options).catch(async (error) => {
      if (error.status === 401 && token === login.get()?.token) await renew();
      // A request that was refused for its login ran nothing, so it is safe to send again.
      const renewed = error.status === 401 && login.get()?.token;
      return renewed && renewed !== token ? sendAs(renewed, path, options) : raise(error);
    });
  } catch (error) {
    if (error.status === 401) connection.dispatchEvent(new Event("signed-out"));
    throw error;
  }
}

const isPast = (time) => !!time && time <= Date.now();
function raise(error) {
  throw error;
}

let renewing = null;
/** Requests share one renewal, since a provider may take a refresh token only once. It throws if the provider is down. */
function renew() {
  const { refresh_token } = login.get() ?? {};
  if (!refresh_token) return Promise.resolve();
  const isStillIn = () => login.get()?.refresh_token === refresh_token;
  return (renewing ??= request("console/sign-in/token", { body: { grant: { type: "renewal", refresh_token } } })
    .then(
      (grant) => isStillIn() && keepGrant(grant),
      (error) => {
        const next = error.passing ? { renew_at: Date.now() + RENEW_AGAIN_MS } : { refresh_token: null };
        if (isStillIn()) login.set({ ...login.get(), ...next });
        if (error.passing) throw error;
      },
    )
    .finally(() => (renewing = null)));
}

async function sendAs(token, path, { query = {}, method, body, headers, signal }) {
  const search = searchOf(query);
  headers = { ...headers };
  if (body !== undefined) headers["Content-Type"] = "application/json";
  if (token) headers.Authorization = `Bearer ${token}`;
  method ??= body === undefined ? "GET" : "POST";
  let response;
  try {
    response = await fetch(`${path}?${search}`, { method, headers, signal, body: JSON.stringify(body) });
  } catch {
    signal?.throwIfAborted();
    connection.dispatchEvent(new Event("offline"));
    throw new Problem("The gateway cannot be reached.");
  }
  connection.dispatchEvent(new Event("online"));
  if (response.ok) return response;
  // Past the limit on wrong keys, a refused key is a 429. Sending it again would not help either.
  const status = response.headers.has("WWW-Authenticate") ? 401 : response.status;
  const problem = await response.json().catch(() => ({}));
  throw new Problem(problem.detail ?? `The gateway answered ${response.status}.`, status, problem.code);
}

export async function request(path, options = {}) {
  const signal = AbortSignal.any([options.signal, AbortSignal.timeout(options.timeout ?? 30e3)].filter(Boolean));
  try {
    return parse(await (await send(path, { ...options, signal })).text());
  } catch (error) {
    throw error instanceof Problem ? error : new Problem("The gateway gave no whole answer.");
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `work` now, and every few seconds while the tab is shown. `report` gets each run's error, or null. */
export async function poll(signal, seconds, work, report) {
  while (!signal.aborted) {
    const error = await work().then(
      () => null,
      (thrown) => thrown,
    );
    if (!signal.aborted) report(error);
    do await pause(seconds * 1e3);
    while (document.hidden && !signal.aborted);
  }
}
