// One page of instances, each with its letters.

import { $, element, say, sync } from "./dom.js";
import { chip, count, volumeHref, volumeLink } from "./parts.js";

export const PAGE_SIZE = 50;
const FOLDED_TAGS = 3;

export function showLegend() {
  const states = ["attached", "attaching", "detaching", "uncertain"].map((state) => chip(state));
  $("legend").append(...states, chip("attached", "attached by others", "span.chip.unmanaged"));
}

/** `number` counts pages from 0. `total` is the size of the whole fleet. */
export function showInstances(page, { search, volume }, number, total) {
  // What is not drawn is left out, so that a sweep that changed nothing redraws nothing.
  const rows = page.items.map(({ observed_at: _, tags, devices, ...mapping }) => ({
    ...mapping,
    name: tags.Name,
    tags: ordered(tags, search),
    devices: devices.map((each) => ({
      ...each,
      chosen: each.volume_id === volume || each.volume_id === search,
    })),
  }));
  sync($("instances"), rows, row);
  const none = search
    ? `No tracked instance matches “${search}”.`
    : "No instance is tracked yet. One appears when it is first mentioned, or matches instance_tags.";
  say($("no-instances"), rows.length === 0 && (number ? "There are no more." : none));
  const first = number * PAGE_SIZE;
  const range = `${count(first + 1)}–${count(first + rows.length)}`;
  say($("range"), rows.length > 0 && (search ? range : `${range} of ${count(total)}`));
  $("previous").disabled = number === 0;
  $("next").disabled = page.next === null;
}

/** A volume that is attached nowhere is on no row, but it still has a timeline. */
export function showShortcut(volume) {
  $("shortcut").hidden = !volume;
  sync($("shortcut"), volume ? [volume] : [], (id) => element("span", {}, "Timeline of ", volumeLink(id)));
}

/** Those that the search matched come first, and AWS's own last. */
function ordered(tags, search) {
  const rank = (tag) =>
    search && tag.toLowerCase().includes(search.toLowerCase()) ? 0 : tag.startsWith("aws:") ? 2 : 1;
  return Object.entries(tags)
    .filter(([key]) => key !== "Name")
    .map(([key, value]) => `${key}=${value}`)
    .sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

function row(mapping) {
  const name = mapping.name && element("strong", {}, element("bdi", {}, mapping.name));
  const who = element("p.who", {}, name, element("span.id", {}, mapping.instance_id));
  const state = element("span.instance-state", { "data-state": mapping.instance_state }, mapping.instance_state);
  const stale = mapping.stale && element("span.stale", { title: "It could not be read afresh" }, "stale");
  const kind = element("p.muted", {}, `${mapping.instance_type} · ${mapping.zone}`);
  const letters = mapping.devices.map((each) => letter(each, mapping.root_letter));
  return element(
    "tr",
    {},
    element("td", {}, who, tagList(mapping.tags)),
    element("td.state", {}, state, stale, kind),
    element("td", {}, element("div.letters", {}, letters)),
    element("td.number", {}, mapping.free_slots ?? "–"),
  );
}

function tagList(tags) {
  const nodes = tags.map((tag) => element("bdi.tag", { title: tag }, tag));
  const rest = nodes.splice(FOLDED_TAGS);
  const more = element("details", {}, element("summary", {}, `${rest.length} more`), rest);
  return element("div.tags", {}, nodes, rest.length > 0 && more);
}

function letter(attachment, root) {
  const { state, device, volume_id: volume, managed } = attachment;
  const note = root && attachment.letter === root ? "the root volume" : !managed && "attached by others";
  const title = [`${device}: ${volume}, ${state}`, note, attachment.waiting_for].filter(Boolean).join("; ");
  const spec = `a.chip.letter${managed ? "" : ".unmanaged"}${attachment.chosen ? ".chosen" : ""}`;
  const attributes = { href: volumeHref(volume), title, "aria-label": title };
  return chip(state, attachment.letter ?? device ?? "?", spec, attributes);
}
