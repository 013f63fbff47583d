// The small pieces that every section shares. Each state has a mark as well as a colour.

import { element } from "./dom.js";

const MARKS = new Map([
  ["attached", "✓"],
  ["attaching", "↓"],
  ["detaching", "↑"],
  ["uncertain", "!"],
  ["failed", "✕"],
  ["detached", "–"],
]);

export const count = (number) => number.toLocaleString("en");

export function chip(state, text = state, spec = "span.chip", attributes = {}) {
  const mark = element("b", { "aria-hidden": "true" }, MARKS.get(state) ?? "?");
  return element(spec, { "data-state": state, ...attributes }, mark, text);
}

export const volumeHref = (id) => `#${new URLSearchParams({ volume: id })}`;

export const volumeLink = (id) => element("a.id", { href: volumeHref(id) }, id);

export const instanceLink = (id) =>
  element("a.id", { href: `#${new URLSearchParams({ search: id })}` }, id);
