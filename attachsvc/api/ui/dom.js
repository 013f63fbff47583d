// Builds elements. A string is always a text node here, so no tag or reason can become markup.

export const $ = (id) => document.getElementById(id);

/** `element("a.chip", {href}, "text", child)`. Children that are null, false or "" are left out. */
export function element(spec, attributes, ...children) {
  const [name, ...classes] = spec.split(".");
  const node = document.createElement(name);
  if (classes.length) node.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** Show `text`, or hide the node if there is none. */
export function say(node, text) {
  node.hidden = !text;
  if (node.textContent !== (text || "")) node.textContent = text || "";
}

const shown = new WeakMap();

/** Make the children match `items`. Unchanged ones stay put, and so keep focus and selection. */
export function sync(parent, items, render) {
  const before = shown.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    const key = JSON.stringify(item);
    after.set(key, before.get(key) ?? render(item));
  }
  for (const [key, node] of before) if (!after.has(key)) node.remove();
  let position = parent.firstChild;
  for (const node of after.values()) {
    if (node === position) position = node.nextSibling;
    else parent.insertBefore(node, position);
  }
  shown.set(parent, after);
}

export function ago(at) {
  return element("time", { datetime: at, title: at }, age(at));
}

export function updateAges() {
  for (const node of document.querySelectorAll("time")) say(node, age(node.dateTime));
}

function age(at) {
  const seconds = Math.max(0, (Date.now() - Date.parse(at)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([each]) => seconds >= each) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}
