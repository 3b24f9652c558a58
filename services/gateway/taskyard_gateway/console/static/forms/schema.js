// Reads a JSON Schema: which control fits it, and what its bounds are.
import { count, exact } from "../format.js";
import { compare, isNumber, isObject } from "./json.js";

const MOST_REFERENCES = 32;
const TOO_RICH = ["allOf", "anyOf", "oneOf", "$ref", "if", "prefixItems", "patternProperties", "dependentSchemas"];
const NUMBER_BOUNDS = {
  minimum: ["at least", (order) => order >= 0],
  exclusiveMinimum: ["more than", (order) => order > 0],
  maximum: ["at most", (order) => order <= 0],
  exclusiveMaximum: ["less than", (order) => order < 0],
};

/** A value as a choice or a default reads: text without its quotes, and a boolean as a word. */
export const shown = (value) =>
  typeof value === "boolean"
    ? value
      ? "Yes"
      : "No"
    : exact(value)
        .replace(/^"(.+)"$/, "$1")
        .replace(/\n */g, " ");

/**
 * A schema with its `$ref`, its null and its lone alternative folded in. It gains `nullable`, and `refs`, which are
 * the references that were followed.
 */
export function flatten(schema, root) {
  let [flat, nullable] = [isObject(schema) ? schema : {}, false];
  const refs = [];
  const without = (name) => Object.fromEntries(Object.entries(flat).filter(([key]) => key !== name));
  for (let turn = 0; turn < MOST_REFERENCES; turn++) {
    const keyword = ["$ref", "anyOf", "oneOf", "allOf"].find((name) => flat[name]);
    let forms = keyword === "$ref" ? [target(flat.$ref, root)] : flat[keyword];
    if (!Array.isArray(forms) || !forms.every(isObject)) break;
    if (keyword === "$ref") refs.push(flat.$ref);
    else if (keyword !== "allOf") {
      nullable ||= forms.some((form) => form.type === "null");
      forms = joined(forms.filter((form) => form.type !== "null"));
    }
    // Two sets of properties cannot be folded by taking one of them.
    if (forms.length !== 1 || (flat.properties && forms[0].properties)) break;
    flat = { ...forms[0], title: undefined, ...without(keyword) };
  }
  const types = [flat.type ?? []].flat();
  const choices = "const" in flat ? [flat.const] : Array.isArray(flat.enum) ? flat.enum : undefined;
  nullable ||= choices ? choices.includes(null) : types.includes("null");
  const [type, other] = types.filter((each) => each !== "null");
  return { ...flat, type: other ? undefined : type, enum: choices?.filter((each) => each !== null), nullable, refs };
}

function target(reference, root) {
  if (typeof reference !== "string" || !/^#(\/|$)/.test(reference)) return null;
  const names = reference.split("/").slice(1);
  return names.reduce((part, name) => part?.[name.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** Makes one form of alternatives that one control can hold: several choices, or the two forms of a Python Decimal. */
function joined(forms) {
  if (forms.length < 2) return forms;
  if (forms.every((form) => "const" in form || Array.isArray(form.enum)))
    return [{ enum: forms.flatMap((form) => form.enum ?? [form.const]) }];
  const [number, text] = ["number", "string"].map((type) => forms.find((form) => form.type === type));
  if (forms.length === 2 && number && text) return [{ ...number, format: "decimal" }];
  return forms.every((form) => ["integer", "number"].includes(form.type) && Object.keys(form).length === 1)
    ? [{ type: "number" }]
    : forms;
}

/** The kind of control for a flattened schema. `json` is for all that no other can hold. */
export function kindOf(schema) {
  if (TOO_RICH.some((name) => name in schema)) return "json";
  if (schema.enum?.length || schema.type === "boolean") return "choice";
  if (["integer", "number"].includes(schema.type) || schema.format === "decimal") return "number";
  if (schema.type === "string") return { date: "date", "date-time": "moment" }[schema.format] ?? "text";
  if (schema.type === "array") return isObject(schema.items) && Object.keys(schema.items).length ? "list" : "json";
  const { properties, required = [], additionalProperties: others } = schema;
  const isWhole = isObject(properties) && Array.isArray(required) && required.every((name) => name in properties);
  return isWhole && !others ? "group" : "json";
}

export const isSecret = (schema) => schema.writeOnly === true || schema.format === "password";

/** The names of the fields that are secret, or whose items are, at any depth. The whole value's name is "". */
export function secretNames(root) {
  const found = new Set();
  function visit(part, name) {
    if (typeof part !== "object" || !part) return;
    if (isSecret(flatten(part, root))) found.add(name);
    for (const [keyword, inner] of Object.entries(part)) {
      if (keyword === "properties" && isObject(inner)) for (const each of Object.keys(inner)) visit(inner[each], each);
      else visit(inner, ["$defs", "definitions"].includes(keyword) ? null : name);
    }
  }
  visit(root, "");
  return [...found];
}

export const choicesOf = (schema) => schema.enum ?? [true, false];

/** Each bound as `[words, holds]`, where `holds` takes a value of the schema's type. */
export function boundsOf(schema) {
  const bounds = [];
  for (const [name, [text, holds]] of Object.entries(NUMBER_BOUNDS))
    if (isNumber(schema[name]))
      bounds.push([`${text} ${shown(schema[name])}`, (value) => holds(compare(numberIn(value), schema[name]))]);
  if (schema.type === "integer" && Number.isInteger(schema.multipleOf) && schema.multipleOf > 0)
    bounds.push([`a multiple of ${schema.multipleOf}`, (value) => !(BigInt(exact(value)) % BigInt(schema.multipleOf))]);
  for (const [name, noun] of Object.entries({ Length: "character", Items: "item" })) {
    const [least, most] = [schema[`min${name}`], schema[`max${name}`]];
    if (least > 0) bounds.push([`at least ${count(least, noun)}`, (value) => [...value].length >= least]);
    if (most >= 0) bounds.push([`at most ${count(most, noun)}`, (value) => [...value].length <= most]);
  }
  if (schema.uniqueItems) bounds.push(["free of repeats", (value) => new Set(value.map(exact)).size === value.length]);
  if (schema.pattern) bounds.push([`a match for ${schema.pattern}`, (value) => matches(schema.pattern, value)]);
  return bounds;
}

const numberIn = (value) => (typeof value === "string" ? JSON.rawJSON(value) : value);

/** Dialects of regular expressions differ beyond ASCII, so there the server has the only word. */
function matches(pattern, text) {
  if (/[^ -~]/.test(text) || pattern.includes("[:")) return true;
  try {
    return new RegExp(pattern, "u").test(text);
  } catch {
    return true;
  }
}
