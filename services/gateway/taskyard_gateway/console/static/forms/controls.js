// The controls that hold one value. Each gives `{input, hint, isEmpty, read}`, and `read` throws if it cannot.
import { Problem } from "../api.js";
import { h } from "../dom.js";
import { exact } from "../format.js";
import { isNumber, readJson, readNumber, same } from "./json.js";
import { choicesOf, shown } from "./schema.js";

const FLOAT_DIGITS = 15;
const DATE = /^\d{4}-\d\d-\d\d$/;
const MOMENT = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/;
const LITERAL = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
const SHAPES = { array: "A JSON list", object: "A JSON object" };
const isTime = (pattern) => (value) => typeof value === "string" && pattern.test(value) && !isNaN(new Date(value));

/** Whether a kind of control can show a value. One that cannot is edited as JSON, so that nothing of it is lost. */
export const HOLDS = {
  choice: (value, schema) => choicesOf(schema).some((each) => same(each, value)),
  number: (value, { type, format }) =>
    (isNumber(value) || format === "decimal") && (type === "integer" ? /^-?\d+$/ : /^-?[\d.]+$/).test(shown(value)),
  text: (value) => typeof value === "string",
  date: (value) => isTime(DATE)(value) && new Date(value).toISOString().startsWith(value),
  moment: isTime(MOMENT),
  json: () => true,
};

function choice(schema, { initial, required }) {
  const values = choicesOf(schema);
  // 1 and "1" would read the same.
  const label = new Set(values.map(shown)).size === values.length ? shown : exact;
  const options = values.map((value, index) => h("option", { value: String(index) }, label(value)));
  const input = h("select", h("option", { value: "" }, required ? "Choose…" : "Not set"), options);
  if (initial !== undefined) input.value = values.findIndex((each) => same(each, initial));
  return { input, isEmpty: () => !input.value, read: () => values[input.value] };
}

const significant = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

/** Not `type=number`, which reads a comma by the browser's language, and drops what it cannot read. */
function number(schema, { initial, secret }) {
  const whole = schema.type === "integer";
  const input = secret ? password() : h("input", LITERAL);
  input.value = initial === undefined ? "" : shown(initial);
  function read() {
    const value = readNumber(input.value, whole);
    const typed = exact(value);
    // A number passes through a float on its way to the tool. Where the schema allows, text keeps every digit.
    const isLong = typed.replace(/\D/g, "").length > FLOAT_DIGITS;
    if (schema.format === "decimal" && (isLong || JSON.isRawJSON(value) || schema.type === "string")) return typed;
    const arrives = String(Number(typed));
    if (/[.e]/i.test(typed) && significant(typed) !== significant(arrives))
      throw new Problem(`This has more digits than the field holds. It would arrive as ${arrives}.`);
    return value;
  }
  return { input, hint: whole ? "a whole number" : "a number", isEmpty: () => !input.value.trim(), read };
}

/** A `textarea`, since an `input` drops the line breaks of what is pasted. */
function text(schema, { initial, secret }) {
  const input = secret ? password() : h("textarea", { rows: 1, ...LITERAL });
  input.value = initial ?? "";
  const hint = typeof schema.format === "string" && schema.format !== "password" && `format: ${schema.format}`;
  return { input, hint, isEmpty: () => !input.value, read: () => input.value };
}

function password() {
  function onpaste(event) {
    if (!/\S\s*[\r\n]\s*\S/.test(event.clipboardData.getData("text"))) return;
    event.preventDefault();
    const detail = "A hidden field cannot hold several lines. Choose Edit as JSON, and write each break as \\n.";
    event.target.dispatchEvent(new CustomEvent("refused", { bubbles: true, detail }));
  }
  return h("input", { ...LITERAL, type: "password", autocomplete: "new-password", onpaste });
}

/** A date that is half typed has no value, and must not pass for one that was left out. */
function picker(attributes, value, write) {
  const input = h("input", attributes);
  input.value = value;
  function read() {
    if (!input.validity.valid) throw new Problem("Complete this, or clear all of it.");
    return write(input.value);
  }
  return { input, isEmpty: () => !input.value && !input.validity.badInput, read };
}

const date = (_, { initial }) => picker({ type: "date", max: "9999-12-31" }, initial ?? "", String);
const wallClock = (time) => new Date(time - time.getTimezoneOffset() * 60e3).toISOString().slice(0, 19);

function moment(_, { initial }) {
  function write(typed) {
    const time = new Date(typed);
    if (!wallClock(time).startsWith(typed)) throw new Problem("The clocks skip this time in your time zone.");
    const east = -time.getTimezoneOffset();
    return `${wallClock(time)}${east < 0 ? "-" : "+"}${new Date(Math.abs(east) * 60e3).toISOString().slice(11, 16)}`;
  }
  const attributes = { type: "datetime-local", step: 1, max: "9999-12-31T23:59:59" };
  const hint = `in your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
  return { ...picker(attributes, initial ? wallClock(new Date(initial)) : "", write), hint };
}

function json(schema, { initial, secret }) {
  const input = secret ? password() : h("textarea.json", { rows: 2, ...LITERAL });
  input.value = initial === undefined ? "" : exact(initial);
  const hint = SHAPES[schema.type] ?? "JSON";
  return { input, hint, isEmpty: () => !input.value.trim(), read: () => readJson(input.value) };
}

export const CONTROLS = { choice, number, text, date, moment, json };
