// Times read "3 min ago", until the reader asks for exact ones: by the button, or by tapping any of them.

import { $, draw, element } from "./dom.js";

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];
let exact = false;

export const ago = (at) => element("time", { datetime: at, title: inUtc(at) }, worded(at, false));

/** "for 3 min", or "since" the exact time. */
export const since = (at) => element("time.lasting", { datetime: at, title: inUtc(at) }, worded(at, true));

export const inUtc = (at) => `${new Date(at).toISOString().slice(0, 19).replace("T", " ")} UTC`;

function worded(at, lasting) {
  if (exact) return `${lasting ? "since " : ""}${inUtc(at)}`;
  const seconds = Math.max(0, (Date.now() - Date.parse(at)) / 1000);
  const [size, unit] = UNITS.find(([each]) => seconds >= each) ?? [1, "s"];
  const span = `${Math.floor(seconds / size)} ${unit}`;
  return lasting ? `for ${span}` : `${span} ago`;
}

function update() {
  for (const node of document.querySelectorAll("time")) draw(node, worded(node.dateTime, node.matches(".lasting")));
}

document.addEventListener("click", ({ target }) => {
  if (!target.closest("time, #exact")) return;
  exact = !exact;
  $("exact").setAttribute("aria-pressed", exact);
  update();
});
setInterval(update, 1000);
