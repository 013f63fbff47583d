// The main card: one page of whichever list the reader chose.

import { VOLUME_ID, addressWith } from "./address.js";
import { Refusal, get } from "./api.js";
import { $, draw, element, say } from "./dom.js";
import { instanceRow, volumeRow } from "./fleet.js";
import { instances, volumes } from "./names.js";
import { attachmentNotice, jobNotice, mountNotice, quarantineNotice, silentNotice } from "./notices.js";
import { NEARLY_FULL, count, joined, link, prose, volumeLink } from "./parts.js";

const PAGE_SIZE = 50;
const IDLE_MATCHES = 5;
const TABS = ["", "volumes", "idle", "jobs"];

const from = (path, filter) => (query, signal) => get(path, { ...filter, ...query }, signal);
const inventory = { row: volumeRow, directory: volumes };

/** `read` fetches a page. A list with a `directory` can be searched, and its rows show mounts. */
const LISTS = new Map(Object.entries({
  "": {
    title: "Instances", read: from("instances", { broad: true }), row: instanceRow, directory: instances,
    none: "No instance is tracked yet. One appears when it is first mentioned, or matches `instance_tags`.",
  },
  volumes: { title: "Volumes", read: from("volumes"), ...inventory, none: "No volume has an `attachsvc:group` tag." },
  idle: { title: "Idle", read: from("volumes", { state: "available" }), ...inventory, none: "No volume is idle." },
  jobs: { title: "Jobs", read: from("jobs"), row: jobNotice, none: "No job is on record." },
  attached: { title: "Attached", read: from("attachments", { state: "attached" }), row: attachmentNotice },
  moving: { title: "In progress", read: readMoving, row: attachmentNotice },
  uncertain: { title: "Uncertain", read: from("attachments", { state: "uncertain" }), row: attachmentNotice },
  failed: { title: "Failed mounts", read: from("mounts", { state: "failed" }), row: mountNotice },
  full: { title: "Nearly full", read: from("mounts", { fuller_than: NEARLY_FULL }), row: mountNotice },
  silent: { title: "Silent agents", read: readSilent, row: silentNotice },
  quarantine: { title: "Quarantined letters", read: from("quarantine"), row: quarantineNotice },
}));

export const titleOf = (name) => LISTS.get(name).title;

const nameOf = (view) => (LISTS.has(view.list) ? view.list : "");

async function readMoving(query, signal) {
  const pages = await Promise.all(["attaching", "detaching"].map((state) => get("attachments", { ...query, state }, signal)));
  const cursor = (each) => `${each.instance_id}:${each.volume_id}`;
  const both = pages.flatMap((page) => page.items).sort((a, b) => (cursor(a) < cursor(b) ? -1 : 1));
  const items = both.slice(0, query.limit);
  return { items, next: items.length === query.limit ? cursor(items.at(-1)) : null };
}

async function readSilent(_, signal) {
  const status = await get("status", {}, signal);
  return { items: status.silent_agent_list, next: null, total: status.silent_agents };
}

export async function readList(view, signal) {
  const { read, directory } = LISTS.get(nameOf(view));
  const search = directory ? view.search : "";
  const nothing = { view, items: [], next: null, mounts: [], idle: [] };
  try {
    const page = await read({ search, cursor: view.after.at(-1), limit: PAGE_SIZE }, signal);
    directory?.learn(page.items);
    const [following, mounts, idle] = await Promise.all([
      // A full page has a `next` even when it is the last.
      page.next && read({ search, cursor: page.next, limit: 1 }, signal),
      directory ? readMounts(directory.idField, page.items, signal) : [],
      search && directory === instances ? readIdle(search, signal) : [],
    ]);
    return { ...nothing, ...page, next: following?.items.length ? page.next : null, mounts, idle };
  } catch (error) {
    if (error instanceof Refusal && error.isInvalid) return { ...nothing, invalid: error.message };
    throw error;
  }
}

async function readMounts(idField, items, signal) {
  const query = { [idField]: items.map((each) => each[idField]), limit: 1000 };
  const mounts = [];
  for (let next = items.length ? "" : null; next !== null; ) {
    const page = await get("mounts", { ...query, cursor: next }, signal);
    mounts.push(...page.items);
    next = page.next;
  }
  return mounts;
}

/** An idle volume is on no instance's row, and the search should still find it. */
async function readIdle(search, signal) {
  const { items } = await get("volumes", { search, state: "available", limit: IDLE_MATCHES + 1 }, signal);
  volumes.learn(items);
  return items.map((each) => each.volume_id);
}

/** `page` may still be that of the reader's previous choice, and is then dimmed. */
export function showList(view, page, status) {
  const name = nameOf(view);
  say($("list-title"), titleOf(name));
  draw($("tabs"), [...new Set([...TABS, name])].map((each) => tab(each, name)));
  $("search").hidden = !LISTS.get(name).directory;
  const same = ["list", "search", "after"].every((key) => String(view[key]) === String(page.view[key]));
  $("rows").setAttribute("aria-busy", !same);
  const { row, directory } = LISTS.get(nameOf(page.view));
  draw($("rows"), page.items.map((item) => row(item, page.mounts, view)));
  say($("shortcut"), directory && shortcut(page));
  say($("no-rows"), page.items.length === 0 && whyEmpty(page));
  showPager(page, directory === instances && !page.view.search ? status.instances : page.total);
}

function tab(name, current) {
  const node = link("a", `tab ${name}`, LISTS.get(name).directory ? { list: name } : { list: name, search: "" }, titleOf(name));
  if (name === current) node.setAttribute("aria-current", "page");
  return node;
}

function shortcut({ idle, items, view }) {
  const more = idle.length > IDLE_MATCHES && link("a", "idle", { list: "idle" }, "and more");
  if (idle.length) return ["Idle volumes that match: ", joined([...idle.slice(0, IDLE_MATCHES).map(volumeLink), more], ", ")];
  return items.length === 0 && VOLUME_ID.test(view.search) && ["Look up the volume ", volumeLink(view.search)];
}

function whyEmpty({ view, invalid }) {
  const { none = "There are none now.", directory } = LISTS.get(nameOf(view));
  if (invalid) return [`This link does not work: ${invalid}. `, link("a", "restart", { search: "" }, "Start again")];
  if (view.after.length) return ["There are no more. ", link("a", "restart", { after: [] }, "Go to the first page")];
  if (!directory || !view.search) return prose(none);
  const kind = directory === instances ? "tracked instance" : view.list === "idle" ? "idle volume" : "volume";
  return [`No ${kind} matches “${view.search}”. `, link("a", "restart", { search: "" }, "Clear the search")];
}

function showPager({ items, next, view: { after } }, total) {
  const first = after.length * PAGE_SIZE;
  const range = `${count(first + 1)}–${count(first + items.length)}${total ? ` of ${count(total)}` : ""}`;
  const turn = (text, cursors) =>
    cursors ? element("a.button", { href: addressWith({ after: cursors }), "data-key": text }, text) : element("span.button", {}, text);
  const paged = next || after.length > 0;
  say(
    $("pager"),
    items.length > 0 && element("span.muted", { id: "range" }, range),
    paged && [turn("Previous", after.length > 0 && after.slice(0, -1)), turn("Next", next && [...after, next])],
  );
}
