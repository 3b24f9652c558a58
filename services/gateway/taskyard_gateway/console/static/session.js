// What the tab remembers until it closes or signs out: the login, and whatever a page asks it to keep.

/** A value by name. Setting null forgets it. If the storage is full, the value lasts until the next reload. */
export function kept(...name) {
  const key = `taskyard.${JSON.stringify(name)}`;
  return {
    get: () => unstored.get(key) ?? JSON.parse(sessionStorage.getItem(key)),
    set(value) {
      unstored.delete(key);
      sessionStorage.removeItem(key);
      try {
        if (value !== null) sessionStorage.setItem(key, JSON.stringify(value));
      } catch {
        unstored.set(key, value);
      }
    },
  };
}
const unstored = new Map();

/** `{token}` for a key. One from a provider has `from_provider`, `refresh_token`, `sign_out_url` and two times too. */
export const login = kept("login");

export function keepGrant({ seconds, ...grant }) {
  const after = (share) => (seconds === null ? null : Date.now() + share * seconds * 1e3);
  login.set({ ...grant, from_provider: true, renew_at: after(0.8), expires_at: after(1) });
}

/** Takes the token out of a link that ends in `#token=…`, and so out of the address bar. Says whether there was one. */
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return false;
  const token = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  if (/^[!-~]+$/.test(token)) login.set({ token });
  return true;
}
