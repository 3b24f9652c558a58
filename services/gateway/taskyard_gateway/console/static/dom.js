// Builds nodes. Text only ever becomes a text node or an attribute's value.

const present = (children) => children.flat(Infinity).filter(Boolean);

function build(node, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, rest);
}

/** `h("a.button", {href}, "Open")`. Children that are falsy are left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return build(document.createElement(tag), classes, rest);
}

export function svg(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

export function fill(node, ...children) {
  node.replaceChildren(...present(children));
  return node;
}

/** Keeps the nodes of items that have not changed, and with them the focus and whatever was typed. */
export function keyed(parent) {
  let known = new Map();
  return (items, draw, keyOf = JSON.stringify) => {
    known = new Map(items.map((item) => [keyOf(item), known.get(keyOf(item)) ?? draw(item)]));
    const wanted = new Set(known.values());
    for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
    let next = parent.firstElementChild;
    for (const node of wanted) {
      if (node === next) next = next.nextElementSibling;
      else parent.insertBefore(node, next);
    }
  };
}

/** Draws `parent` again only when `value` differs from the last. */
export function slot(parent) {
  let last;
  return (value, draw) => {
    if (last !== (last = JSON.stringify([value]))) fill(parent, draw(value));
  };
}
