// Making and updating elements. Text only ever becomes text nodes, so none is read as markup.

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "title"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];
const LONG = 300;
const NEVER_FOLDED = new Set([...SVG_TAGS, "option", "pre", "summary"]);

/** h("a.key", {href}, "text"). The attributes may be left out, and so may any child. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...present(children).map((child) => folded(child, tag)));
  return element;
}

/** Long text takes a few lines, until it or its link has the focus. */
function folded(child, tag) {
  if (typeof child !== "string" || child.length <= LONG || NEVER_FOLDED.has(tag)) return child;
  const span = h("span.long", tag === "a" ? {} : { tabindex: 0, title: "Click to read all of it" });
  span.append(child);
  return span;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** Give `parent` these children, keeping the elements that it has, and so focus and scrolling. */
export function update(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const unused = new Map();
  for (const old of parent.childNodes) {
    unused.set(identity(old), [...(unused.get(identity(old)) ?? []), old]);
  }
  const kept = wanted.map((fresh) => {
    const old = unused.get(identity(fresh))?.shift();
    if (old) copy(fresh, old);
    return old ?? fresh;
  });
  for (const old of [...unused.values()].flat()) old.remove();
  kept.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

function copy(fresh, old) {
  if (fresh instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  const { value, checked } = fresh;
  update(old, [...fresh.childNodes]);
  if (old.type === "checkbox") old.checked = checked;
  else if (old.matches("select") && old.value !== value) old.value = value;
}
