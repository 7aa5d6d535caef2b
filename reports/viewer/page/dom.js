// Makes elements, and updates the page in place.
// Everything from a run reaches the page as a text node, through `h`; nothing is parsed as HTML.

const SVG_TAGS = new Set(["svg", "g", "line", "polyline", "circle", "rect", "text"]);
const HIDDEN = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

/**
 * A new element, such as h("p.quiet", {id: "x"}, "text"). The attributes are optional.
 * Children may be nested in lists. Those that are false, null or undefined are left out.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes))
    if (isGiven(value)) made.setAttribute(name, value);
  for (const name of classes) made.classList.add(name);
  for (const child of children.flat(Infinity).filter(isGiven))
    made.append(child instanceof Node ? child : visible(String(child)));
  return made;
}

const isGiven = (value) => value !== false && value !== null && value !== undefined;

/** Spell out escape codes and direction overrides, which would hide or reorder the code. */
function visible(text) {
  return text.replace(HIDDEN, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Give `parent` this content, changing only what differs, so that focus and scrolling stay. */
export function show(parent, content) {
  update(parent, [...h("div", [content]).childNodes]);
}

function update(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || keyOf(old) !== keyOf(node)) old.replaceWith(node);
    else if (node.nodeType === Node.TEXT_NODE) old.data === node.data || (old.data = node.data);
    else updateElement(old, node);
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/** An element whose `data-key` changes is replaced, and so scrolls back to its top. */
const keyOf = (node) => node.dataset?.key;

function updateElement(old, node) {
  const value = node.value;
  for (const { name } of [...old.attributes])
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes)
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  update(old, [...node.childNodes]);
  if (old.matches("input, select") && old.value !== value) old.value = value;
}
