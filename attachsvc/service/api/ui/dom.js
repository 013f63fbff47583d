// Builds elements. A string is always a text node here, so no tag or reason can become markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

/** `element("a.chip", {href}, "text", child)`. Null, false and "" are left out, as children and as attributes. */
export function element(spec, attributes, ...children) {
  const [name, ...classes] = spec.split(".");
  const node = document.createElement(name);
  if (classes.length) node.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) if (value) node.setAttribute(key, value);
  node.append(...present(children));
  return node;
}

/** Like `draw`, and hide the node if there is nothing to show. */
export function say(node, ...children) {
  node.hidden = present(children).length === 0;
  draw(node, children);
}

/**
 * Make `parent` look as if it held `children`, by changing only what differs. So a live update
 * keeps the focus, a selection and what was unfolded. `data-key` tells siblings apart.
 */
export function draw(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = parent.contains(focused);
  patchChildren(parent, element("div", {}, children));
  if (!hadFocus || document.activeElement === focused) return;
  const heading = parent.closest("section")?.querySelector("h2");
  const twin = parent.querySelector(`a[data-key="${CSS.escape(focused.dataset.key ?? "")}"]`);
  (focused.isConnected ? focused : (twin ?? heading))?.focus({ preventScroll: true });
}

function patchChildren(parent, wanted) {
  const [before, after] = [byKey(parent), byKey(wanted)];
  for (const [key, node] of before) if (!after.has(key)) node.remove();
  let position = parent.firstChild;
  for (const [key, fresh] of after) {
    const node = before.get(key) ?? fresh;
    if (node !== fresh) patch(node, fresh);
    if (node === position) position = node.nextSibling;
    else parent.insertBefore(node, position);
  }
}

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType === Node.TEXT_NODE) return void (node.data = fresh.data);
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  patchChildren(node, fresh);
}

function byKey(parent) {
  const [nodes, seen] = [new Map(), new Map()];
  for (const node of parent.childNodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    nodes.set(`${kind} ${seen.get(kind)}`, node);
  }
  return nodes;
}
