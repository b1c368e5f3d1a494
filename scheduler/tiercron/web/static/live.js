// Keeps an open page up to date. The server renders; this only asks again and patches what differs.
"use strict";

const STAMP = "Tiercron-Stamp";
const PAUSE = 2000;
const LONGEST_PAUSE = 20000;
const TIMEOUT = 8000;
const REST_PER_WORK = 30; // So an open page takes about 3% of the daemon's time at most.

const notice = document.getElementById("lost");
let stamp = "none";
let title = document.title;
let heardAt = Date.now();
let tickedAt = heardAt;
let dueAt = heardAt + PAUSE;
let asking = null;

// Ways to tell that an old element and a new one are the same, the surest first.
const LIKENESS = [
  (element) => element.outerHTML,
  (element) => element.querySelector("summary")?.textContent,
  (element) => element.querySelector("a")?.getAttribute("href"),
  (element) => element.className,
  () => "",
];

function pairChildren(old, fresh) {
  const pairs = new Map();
  const unpaired = new Set(old.children);
  for (const likeness of LIKENESS) {
    const key = (element) => {
      const value = likeness(element);
      return value == null ? null : `${element.tagName}#${element.id} ${value}`;
    };
    const byKey = new Map();
    for (const element of unpaired) {
      const its = key(element);
      if (its) (byKey.get(its) ?? byKey.set(its, []).get(its)).push(element);
    }
    for (const element of fresh.children) {
      const match = !pairs.has(element) && byKey.get(key(element))?.shift();
      if (match) {
        pairs.set(element, match);
        unpaired.delete(match);
      }
    }
  }
  unpaired.forEach((element) => element.remove());
  return pairs;
}

// Replacing only the part that differs keeps a selection in the rest.
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  const most = Math.min(old.length, text.length);
  let start = 0;
  let end = 0;
  while (start < most && old[start] === text[start]) start++;
  while (start + end < most && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

// Nodes stay in place wherever they can: they hold the scroll position, selection and typed text.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const pairs = pairChildren(old, fresh);
  let next = old.firstChild;
  const dropNext = () => {
    const dropped = next;
    next = next.nextSibling;
    dropped.remove();
  };
  for (const node of [...fresh.childNodes]) {
    const match = pairs.get(node);
    if (match) {
      while (!(next instanceof Element)) dropNext();
      if (match === next) next = next.nextSibling;
      else old.insertBefore(match, next);
      patch(match, node);
    } else if (node instanceof Text && next instanceof Text) {
      patchText(next, node.data);
      next = next.nextSibling;
    } else {
      old.insertBefore(node, next);
    }
  }
  while (next) dropNext();
}

function say(heading, advice) {
  document.title = heading ? `${heading} · tiercron` : title;
  notice.hidden = !heading;
  patchText(notice.querySelector("b").firstChild, heading ?? " ");
  patchText(notice.lastChild, ` ${advice ?? ""}`);
}

function sayLost(heading, advice) {
  const since = new Date(heardAt).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  say(heading, `This page is as it was on ${since}. ${advice}`);
}

// Returns how many milliseconds the daemon spent.
async function refresh(signal) {
  const address = location.origin + location.pathname + location.search;
  const reply = await fetch(address, { headers: { [STAMP]: stamp }, signal });
  const text = await reply.text();
  if ([401, 403, 421].includes(reply.status)) {
    stamp = "none";
    document.querySelector("main").replaceChildren();
    say("Access has ended", "The token or the host names have changed. Reload to sign in again.");
    return 0;
  }
  // Without a stamp, the reply is a proxy's or a Wi-Fi login page's.
  if (!reply.headers.has(STAMP)) throw new Error("the daemon did not answer");
  const page = new DOMParser().parseFromString(text, "text/html");
  if (reply.status >= 500) {
    sayLost("The daemon cannot show this page", page.querySelector("main p").textContent);
    return 0;
  }
  if (reply.status !== 204) {
    for (const part of ["main", "header"]) patch(document.querySelector(part), page.querySelector(part));
    title = page.title;
  }
  stamp = reply.headers.get(STAMP);
  heardAt = Date.now();
  say(null);
  return Number(reply.headers.get("Server-Timing")?.match(/page;dur=([\d.]+)/)?.[1] ?? 0);
}

async function ask() {
  asking?.abort();
  const mine = (asking = new AbortController());
  const timer = setTimeout(() => mine.abort(), TIMEOUT);
  const work = await refresh(mine.signal).catch(() => {
    if (asking !== mine) return 0;
    if (navigator.onLine) sayLost("Lost the daemon", "It has stopped, or cannot be reached. Try “tiercron status” on its machine.");
    else sayLost("Lost the network", "It will catch up when this device is online.");
    return 0;
  });
  clearTimeout(timer);
  if (asking !== mine) return;
  asking = null;
  const pause = document.hidden ? LONGEST_PAUSE : Math.max(PAUSE, work * REST_PER_WORK);
  dueAt = Date.now() + Math.min(pause, LONGEST_PAUSE);
}

// Timers stand still while a laptop sleeps, so only the wall clock shows that time has passed.
function tick() {
  const now = Date.now();
  const slept = Math.abs(now - tickedAt) > LONGEST_PAUSE;
  tickedAt = now;
  if (slept && notice.hidden && !document.hidden) sayLost("Out of date", "Asking the daemon…");
  if (slept || (!asking && now >= dueAt)) ask();
}

function askNow() {
  dueAt = 0;
  tick();
}

setInterval(tick, 500);
document.addEventListener("visibilitychange", () => document.hidden || askNow());
for (const event of ["online", "offline"]) addEventListener(event, askNow);
