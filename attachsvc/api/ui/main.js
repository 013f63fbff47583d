// Holds what the reader chose, and keeps the page true to the service.
//
// One loop reads everything on screen and then waits for the next event. Each choice of the
// reader's aborts that loop and starts another, so a slow reply can never overwrite a newer one.

import { Refusal, get, token } from "./api.js";
import { $, say, updateAges } from "./dom.js";
import { showExplanation, showHistory } from "./history.js";
import { PAGE_SIZE, showInstances, showLegend, showShortcut } from "./instances.js";
import { showStatus } from "./status.js";

// In seconds. Not every change is an event, so the wait for one is also the slow refresh.
const WAIT_WHEN_QUIET = 15;
const WAIT_WHEN_BUSY = 3;
const LEAST_PAUSE = 1;
const LONGEST_PAUSE = 4;
// An explanation can cost an EC2 read, so it is kept this long unless its volume has news.
const EXPLANATION_LIFE = 30;
const FIRST_EVENTS = 15;
const MOST_EVENTS = 1000;
const VOLUME = /^vol-([0-9a-f]{17}|[0-9a-f]{8})$/;
const PASTED_ID = /^(?:(?:arn:aws|aws:\/\/)\S*\/)?((?:vol|i)-[0-9a-f]+)$/i;

const view = { search: "", volume: "", cursors: [], events: FIRST_EVENTS, unfolded: false };
const main = document.querySelector("main");
let loop = new AbortController();
let nextCursor = null;
let explained = null;

async function watch() {
  loop.abort();
  loop = new AbortController();
  const { signal } = loop;
  let pause = LEAST_PAUSE;
  do {
    const started = performance.now();
    try {
      const news = await refresh(signal);
      pause = LEAST_PAUSE;
      await get("events", { ...news, limit: 1 }, signal);
      await sleep(LEAST_PAUSE - (performance.now() - started) / 1000);
    } catch (error) {
      if (signal.aborted) return;
      if (error.needsToken) return askForToken(token.get() && error.message);
      showConnection(error instanceof Refusal ? error.message : "the service did not answer");
      await sleep(Math.max(pause, error.retryAfter ?? 0));
      pause = Math.min(pause * 2, LONGEST_PAUSE);
    }
  } while (!signal.aborted && !document.hidden);
}

/** Returns what to wait for next. */
async function refresh(signal) {
  const { search, volume, cursors } = view;
  // First, so that whatever happens during the other reads ends the wait that follows.
  const latest = await get("events", { newest_first: true, limit: volume ? 1 : view.events }, signal);
  const [status, page, history] = await Promise.all([
    get("status", {}, signal),
    get("instances", { search, cursor: cursors.at(-1) ?? null, limit: PAGE_SIZE }, signal),
    volume ? get("events", { volume_id: volume, newest_first: true, limit: view.events }, signal) : latest,
  ]);
  nextCursor = page.next;
  showStatus(status, view.unfolded);
  showInstances(page, view, cursors.length, status.instances);
  showShortcut(VOLUME.test(search) ? search : null);
  showHistory(volume, history, view.events < MOST_EVENTS);
  showConnection(null);
  if (volume) await explain(volume, history, status, signal);
  const wait = status.unfinished.length ? WAIT_WHEN_BUSY : WAIT_WHEN_QUIET;
  return { cursor: latest.items[0]?.id ?? null, wait };
}

async function explain(volume, history, status, signal) {
  const pending = status.unfinished.filter((each) => each.volume_id === volume);
  const news = JSON.stringify([volume, history.items[0]?.id, pending]);
  if (explained?.news === news && Date.now() - explained.at < EXPLANATION_LIFE * 1000) return;
  try {
    showExplanation(await get(`volumes/${volume}/explanation`, {}, signal));
  } catch (error) {
    if (!(error instanceof Refusal) || error.needsToken) throw error;
    showExplanation({ failure: error.message });
  }
  explained = { news, at: Date.now() };
}

function showConnection(failure) {
  say($("connection"), failure ? "Reconnecting" : "Live");
  $("connection").dataset.state = failure ? "lost" : "live";
  say($("failure"), failure && `This page is not up to date: ${failure}. Trying again.`);
  main.classList.toggle("outdated", Boolean(failure));
  if (failure) return;
  main.hidden = false;
  $("login").hidden = true;
  $("forget").hidden = !token.get();
}

function askForToken(refusal) {
  token.forget();
  main.hidden = $("forget").hidden = $("connection").hidden = $("failure").hidden = true;
  $("login").hidden = false;
  say($("refusal"), refusal && `That token does not work here: ${refusal}`);
  $("token").focus();
}

const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** Take the search and the volume from `wanted`, and keep them in the address for sharing. */
function choose(wanted) {
  const typed = (wanted.search ?? view.search).trim().slice(0, $("search").maxLength);
  const search = typed.match(PASTED_ID)?.[1].toLowerCase() ?? typed;
  const named = (wanted.volume ?? view.volume).toLowerCase();
  const volume = VOLUME.test(named) ? named : "";
  if (search !== view.search) view.cursors = [];
  if (volume !== view.volume) {
    view.events = FIRST_EVENTS;
    explained = null;
    showExplanation(null);
    showHistory(volume, null, false);
  }
  Object.assign(view, { search, volume });
  const kept = Object.entries({ search, volume }).filter(([, value]) => value);
  history.replaceState(null, "", kept.length ? `#${new URLSearchParams(kept)}` : location.pathname);
  watch();
}

function follow(hash, others) {
  const wanted = { ...others, ...Object.fromEntries(new URLSearchParams(hash.slice(1))) };
  if ("search" in wanted) $("search").value = wanted.search;
  choose(wanted);
}

function onClick(id, change) {
  $(id).addEventListener("click", () => {
    change();
    watch();
  });
}

// A link changes the search or the volume and keeps the other. An address sets both.
const followAddress = () => follow(location.hash, { search: "", volume: "" });
window.addEventListener("hashchange", followAddress);
main.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", location.href);
  follow(link.hash, {});
  $(link.hash.startsWith("#volume") ? "history-title" : "search").focus();
});

let typing;
$("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => choose({ search: $("search").value }), 200);
});
$("close").addEventListener("click", () => choose({ volume: "" }));
onClick("unfold", () => (view.unfolded = !view.unfolded));
onClick("older", () => (view.events = Math.min(view.events * 4, MOST_EVENTS)));
onClick("previous", () => view.cursors.pop());
onClick("next", () => nextCursor && nextCursor !== view.cursors.at(-1) && view.cursors.push(nextCursor));

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const given = $("token").value.trim();
  $("token").value = "";
  if (!/^[!-~]+$/.test(given)) return askForToken("it holds spaces or other stray characters");
  token.set(given);
  watch();
});
$("forget").addEventListener("click", () => {
  token.forget();
  location.reload();
});

// A hidden tab stops asking: a browser has only six connections to a host.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) loop.abort();
  else if ($("login").hidden || token.get()) watch();
});

setInterval(updateAges, 1000);
showLegend();
followAddress();
