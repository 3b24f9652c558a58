// Reads typed numbers and JSON, without rounding or guessing.
import { Problem } from "../api.js";

const NUMBER = /^([+-]?)(\d*)(\.\d+)?(e[+-]?\d+)?$/i;
const STRINGS = /"(?:[^"\\]|\\.)*"\s*:?/gs;

export const MASK = "(secret)";

export const isNumber = (value) => typeof value === "number" || JSON.isRawJSON(value);
export const isObject = (value) => typeof value === "object" && !!value && !Array.isArray(value) && !isNumber(value);
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** A JavaScript number if that is written the same, and else raw JSON, which is sent digit for digit. */
function asWritten(source) {
  if (/[.e]/i.test(source) && !Number.isFinite(Number(source))) throw new Problem("This number is too large.");
  return String(Number(source)) === source ? Number(source) : JSON.rawJSON(source);
}

/** A comma is refused, since "1,500" is one and a half to some people, and fifteen hundred to others. */
export function readNumber(text, whole) {
  const [, sign, digits, fraction = "", exponent = ""] = NUMBER.exec(text.trim()) ?? [];
  if (whole && (!digits || fraction || exponent)) throw new Problem("Type a whole number, in digits alone.");
  if (!digits && !fraction) throw new Problem("Type a number such as 1500 or 1.5, with no comma or space.");
  return asWritten(`${sign === "-" ? "-" : ""}${digits.replace(/^0+/, "") || "0"}${fraction}${exponent}`);
}

export function readJson(text) {
  let [names, value] = [-1]; // The reviver also sees the whole value.
  try {
    value = JSON.parse(text, function (_, each, { source }) {
      if (!Array.isArray(this)) names++;
      return typeof each === "number" ? asWritten(source) : each;
    });
  } catch (error) {
    throw error instanceof Problem ? error : new Problem(`This is not JSON, where text has quotes. ${error.message}`);
  }
  // JSON.parse would keep the last of the two, and say nothing.
  if ((text.match(STRINGS) ?? []).filter((each) => each.endsWith(":")).length > names)
    throw new Problem("An object here has the same name twice.");
  return value;
}

/** Below 0, 0 or above 0, as `one` is less than, equal to or more than `other`. Integers are compared exactly. */
export function compare(one, other) {
  const [a, b] = [one, other].map((each) => JSON.stringify(each)).map((s) => (/^-?\d+$/.test(s) ? BigInt(s) : +s));
  return a < b ? -1 : a > b ? 1 : 0;
}

/** Gives each part of a JSON value to `change`, from the outside in. Undefined from it means to look inside. */
export function mapped(value, change, name) {
  const changed = change(value, name);
  if (changed !== undefined) return changed;
  if (Array.isArray(value)) return value.map((each) => mapped(each, change));
  if (!isObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, mapped(each, change, key)]));
}

/** The value with a mask in each field, at any depth, that has one of these names. */
export const masked = (value, names) => mapped(value, (_, name) => (names.includes(name) ? MASK : undefined));
