// A field is a control with its label, its hints and its error. Groups and lists are fields that hold others.
import { Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { words } from "../format.js";
import { data } from "../parts.js";
import { CONTROLS, HOLDS } from "./controls.js";
import { isObject } from "./json.js";
import { boundsOf, flatten, isSecret, kindOf, shown } from "./schema.js";

const MOST_ITEMS_DRAWN = 50;
const FITS = {
  ...HOLDS,
  group: (value, { properties }) =>
    isObject(value) && Object.keys(value).every((key) => Object.hasOwn(properties, key)),
  list: (value) => Array.isArray(value) && value.length <= MOST_ITEMS_DRAWN,
};
let fieldsMade = 0;

/**
 * `place` is `{label, required, initial, secret, root, secrets, refs, bare}`. The field's `read(reading)`
 * gives its value, or undefined if it is left out, and adds a `[field, message]` to `reading.problems` for each fault.
 */
export function field(given, place) {
  const schema = flatten(given, place.root);
  const { required, label } = place;
  const startsNull = schema.nullable && place.initial === null;
  const initial = startsNull ? undefined : place.initial;
  const secret = place.secret || isSecret(schema);
  const recurs = schema.refs.some((each) => place.refs.includes(each));
  let kind = kindOf(schema);
  if ((recurs && kind === "group") || (initial !== undefined && !FITS[kind](initial, schema))) kind = "json";
  if (secret && ["date", "moment"].includes(kind)) kind = "text";
  // A list draws its items on demand, so a schema that recurs through one still ends.
  const inner = {
    ...place,
    initial,
    secret,
    bare: false,
    refs: kind === "list" ? [] : [...place.refs, ...schema.refs],
  };
  const control = { ...CONTROLS, group, list }[kind](schema, inner);
  const { input, parts } = control;
  const bounds = ["json", "choice"].includes(kind) ? [] : boundsOf(schema);

  const id = `field-${++fieldsMade}`;
  const error = h("p.error", { id: `${id}-error` });
  const hints = [control.hint, ...bounds.map(([text]) => text)].filter(Boolean).join(", ");
  const about = [
    !(place.bare && parts) && typeof schema.description === "string" && schema.description.replace(/([^.?!])$/, "$1."),
    hints && `${hints[0].toUpperCase()}${hints.slice(1)}.`,
    schema.default != null && !required && !secret && `Default: ${shown(schema.default)}`,
  ];
  const hint = h("p.hint", { id: `${id}-hint` }, about.filter(Boolean).join(" "));
  // Where null is the default, leaving the field out says the same.
  const offersNull = schema.nullable && kind !== "json" && (required || schema.default !== null || startsNull);
  const nullBox = !offersNull
    ? null
    : h("input", { type: "checkbox", checked: startsNull, "aria-label": `Null for ${label}` });
  if (startsNull && !nullBox) input.value = "null";
  const marks = [
    required && !place.bare && !place.isItem && h("small", { "aria-hidden": "true" }, "Required"),
    nullBox && h("label.null", nullBox, "null"),
  ];
  const described = { "aria-describedby": `${hint.id} ${error.id}` };
  const needsSchema = kind === "json" && Object.keys(isObject(given) ? given : {}).some(isDetail);
  const node = parts
    ? h(
        `div.field.${kind}${place.bare ? ".bare" : ""}`,
        { role: "group", "aria-label": label, tabindex: -1, ...described },
        h("div.caption", !place.bare && h("span", label), marks),
        hint,
        parts,
        error,
      )
    : h(
        `div.field${kind === "json" ? ".wide" : ""}`,
        h("div.caption", h("label", { for: id }, label), marks),
        input,
        error,
        hint,
        needsSchema && h("details", h("summary", "Its schema"), data(given)),
      );
  const target = input ?? node;
  for (const each of Object.entries({ id, "aria-required": !!required, ...described })) input?.setAttribute(...each);

  const typedAtFirst = input?.value;
  const isUntouched = () => input && initial !== undefined && input.value === typedAtFirst;
  const isEmpty = () => !nullBox?.checked && !isUntouched() && control.isEmpty();

  function value(reading) {
    if (nullBox?.checked) return null;
    // A control cannot show every value as it is: not "", a carriage return, or a time's own offset.
    if (isUntouched()) return initial;
    if (control.isEmpty() && !required) return undefined;
    if (control.isEmpty() && input) throw new Problem(kind === "choice" ? "Choose one." : "Fill this in.");
    const known = reading.problems.length;
    const read = control.read(reading);
    const missed = reading.problems.length === known && !reading.isDraft && bounds.find(([, holds]) => !holds(read));
    if (missed) throw new Problem(`It must be ${missed[0]}.`);
    return read;
  }

  function read(reading) {
    try {
      return value(reading);
    } catch (thrown) {
      if (!(thrown instanceof Problem)) throw thrown;
      // An error of JSON.parse quotes what was typed.
      reading.problems.push([self, secret && kind === "json" ? "This is not JSON." : thrown.message]);
    }
  }

  function say(message) {
    fill(error, message);
    if (input) input.ariaInvalid = message ? "true" : null;
  }

  /** The innermost field on a path of names and indexes. */
  const at = ([name, ...rest]) => control.part?.(name)?.at(rest) ?? self;
  const showNull = () => ((input ?? parts).inert = !!nullBox?.checked);
  nullBox?.addEventListener("change", showNull);
  showNull();
  node.addEventListener("input", () => say());
  node.addEventListener("refused", (event) => (event.stopPropagation(), say(event.detail)));
  const self = { node, kind, label, isEmpty, read, say, at, focus: () => target.focus() };
  return self;
}

const isDetail = (keyword) => !["type", "title", "description", "default", "additionalProperties"].includes(keyword);

function group({ properties, required = [] }, place) {
  const { initial, secrets } = place;
  const fields = new Map(
    Object.entries(properties).map(([name, schema]) => [
      name,
      field(schema, {
        ...place,
        label: typeof schema?.title === "string" && schema.title ? schema.title : words(name),
        required: required.includes(name),
        initial: initial && Object.hasOwn(initial, name) ? initial[name] : undefined,
        secret: place.secret || secrets.includes(name),
        isItem: false,
      }),
    ]),
  );
  const startedEmpty = initial && !Object.keys(initial).length;
  const entries = (reading) => [...fields].map(([name, each]) => [name, each.read(reading)]);
  return {
    parts: h("div.fields", [...fields.values().map(({ node }) => node)]),
    part: (name) => fields.get(name),
    isEmpty: () => !startedEmpty && fields.values().every((each) => each.isEmpty()),
    read: (reading) => Object.fromEntries(entries(reading).filter(([, value]) => value !== undefined)),
  };
}

function list(schema, place) {
  const [items, rows] = [[], h("div.listed")];
  const changed = () => rows.dispatchEvent(new Event("input", { bubbles: true }));
  const onclick = () => (add().focus(), changed());
  const more = h("button.button.small", { type: "button", "aria-label": `Add to ${place.label}`, onclick }, "Add");
  let made = 0;

  function add(initial) {
    const label = `${place.label} ${++made}`;
    const item = field(schema.items, { ...place, label, required: true, initial, isItem: true });
    function remove() {
      items.splice(items.indexOf(item), 1);
      row.remove();
      more.focus();
      changed();
    }
    const attributes = { type: "button", "aria-label": `Remove ${label}`, onclick: remove };
    const row = h("div.item", item.node, h("button.button.small", attributes, "Remove"));
    items.push(item);
    rows.append(row);
    return item;
  }

  for (const each of place.initial ?? []) add(each);
  return {
    parts: h("div.members", rows, more),
    part: (index) => items[index],
    isEmpty: () => !items.length && place.initial?.length !== 0,
    read: (reading) => items.map((item) => item.read(reading)),
  };
}
