// Numbers, times and data, as people read them.

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
export const money = (usd) => `$${usd.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 6 })}`;
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** A time in little room: the hour if it is today, and else the day. */
export function soon(time) {
  const [date, now] = [new Date(time), new Date()];
  if (date.toDateString() === now.toDateString()) return date.toLocaleTimeString([], { timeStyle: "short" });
  return date.toLocaleDateString([], { month: "short", day: "numeric" });
}

export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 60e3) return `${(ms / 1e3).toFixed(ms < 10e3 ? 2 : 1)} s`;
  const [large, size, small, part] =
    ms < 3600e3 ? ["min", 60e3, "s", 1e3] : ms < 86400e3 ? ["h", 3600e3, "min", 60e3] : ["d", 86400e3, "h", 3600e3];
  return `${Math.floor(ms / size)} ${large} ${Math.floor((ms % size) / part)} ${small}`;
}

export function relative(time) {
  const seconds = (new Date(time) - Date.now()) / 1e3;
  const units = Object.entries({ day: 86400, hour: 3600, minute: 60 });
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return new Intl.RelativeTimeFormat("en").format(Math.trunc(seconds / size), unit);
  return seconds > 5 ? "in under a minute" : "just now";
}

/** JSON in which nothing hides: characters that are invisible, or that reorder others, show as escapes. */
export function exact(value) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const hidden = /(?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;
  return JSON.stringify(value ?? null, null, 2).replace(hidden, (found) => found.split("").map(escaped).join(""));
}
