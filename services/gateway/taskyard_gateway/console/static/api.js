// Requests to the gateway. The key lasts as long as the tab.

const KEY = "taskyard.key";

/** Tells the page of `signed-out`, and of `online` and `offline`. */
export const connection = new EventTarget();
export const hasKey = () => KEY in sessionStorage;
export const setKey = (key) => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY));

/** Takes the token out of a link that ends in `#token=…`, and so out of the address bar. Says whether there was one. */
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return false;
  const token = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  if (/^[!-~]+$/.test(token)) setKey(token);
  return true;
}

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

export async function send(path, { query = {}, method, body, headers, signal } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  headers = { ...headers };
  if (body !== undefined) headers["Content-Type"] = "application/json";
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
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
  if (status === 401) connection.dispatchEvent(new Event("signed-out"));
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
