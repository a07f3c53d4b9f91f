// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "onsubmit"];
// Control characters would vanish, and direction marks would reorder the text around them.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** `h("a.quiet", { href }, "text")`. The attributes may be left out; null and false are skipped everywhere. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) setAttribute(element, name, value === true ? "" : value);
  }
  element.classList.add(...classes);
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** Makes `parent` show `content`, keeping focus, selection and scrolling wherever `data-key` and tag are the same. */
export function patch(parent, ...content) {
  const unclaimed = Map.groupBy(parent.childNodes, identity);
  const wanted = nodes(content).map((fresh) => {
    const old = unclaimed.get(identity(fresh))?.shift();
    return old ? update(old, fresh) : fresh;
  });
  for (const old of [...unclaimed.values()].flat()) old.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && name !== "open") setAttribute(old, name, value);
  }
  for (const handler of HANDLERS) old[handler] = fresh[handler];
  patch(old, [...fresh.childNodes]);
  return old;
}

// A button is never reused for another label: a key press must not land on an action that has just taken its place.
function identity(node) {
  return `${node.nodeName} ${node.dataset?.key ?? (node.nodeName === "BUTTON" ? node.textContent : "")}`;
}

function setAttribute(element, name, value) {
  if (name === "style")
    element.style.cssText = value; // The content security policy refuses the attribute.
  else element.setAttribute(name, value);
}

function nodes(content) {
  return content
    .flat(Infinity)
    .filter((child) => child != null && child !== false)
    .map((child) => (child instanceof Node ? child : new Text(String(child).replace(INVISIBLE, escaped))));
}

function escaped(character) {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
