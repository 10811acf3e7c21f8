// The status page: it asks for `status` every two seconds, and shows the answer.

import { charts, element } from "./charts.js";
import { backends, empty, recording, repairs, requests } from "./views.js";

const INTERVAL = 2000;
const PATIENCE = 10000;
const AIMING = 20000; // for so long after the pointer has moved over the requests, their rows stay in place

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const drawn = new Map();
let key = sessionStorage.getItem("key") ?? "";
let isPaused = false;
let pointedAt = -AIMING;
let timer, latest;

/** Returns a route's JSON, or throws an error that has the gateway's message and status. */
async function ask(path) {
  const headers = key ? { "X-Api-Key": key } : {}; // Authorization may belong to a proxy in front
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE) });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `status ${response.status}`), { status: response.status });
}

async function refresh() {
  clearTimeout(timer);
  const query = new URLSearchParams(["model", "key"].map((name) => [name, byId(name).value]).filter(([, value]) => value));
  if (byId("notable").checked) query.set("notable", "true");
  const asking = (latest = ask(`status?${query}`));
  try {
    const status = await asking;
    if (asking !== latest) return; // a filter has changed meanwhile
    show(status, query.size > 0);
  } catch (error) {
    if (asking !== latest) return;
    if (error.status === 401) return askForKey(key && "The gateway does not take this key.");
    main.classList.add("stale");
    notify([`The gateway cannot be reached (${error.message}). This page keeps trying.`]);
  }
  if (!isPaused && !document.hidden) timer = setTimeout(refresh, INTERVAL);
}

function askForKey(refusal) {
  sessionStorage.removeItem("key");
  key = byId("about").textContent = byId("model").value = byId("key").value = "";
  latest = null;
  clearTimeout(timer);
  dialog.close();
  drawn.delete("requests");
  for (const id of ["requests", "recording"]) byId(id).replaceChildren();
  notify([]);
  main.hidden = byId("pause").hidden = byId("forget").hidden = true;
  byId("sign-in").hidden = false;
  byId("refusal").textContent = refusal;
  byId("secret").focus();
}

function show(status, isFiltered) {
  const { you, settings } = status;
  main.hidden = byId("pause").hidden = false;
  main.classList.remove("stale");
  byId("sign-in").hidden = true;
  byId("forget").hidden = !key;
  byId("about").textContent = [
    `version ${status.version}`,
    `up since ${new Date(status.began * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`,
    `${status.open} open, ${status.queued} queued`,
    you.key && `key ${you.key}`,
  ].filter(Boolean).join(" · ");
  byId("scope").textContent = you.admin ? "" : "Your key sees only its own requests.";
  notify([
    ...status.backends.filter(({ up }) => !up).map(({ name }) => `The backend ${name} is down.`),
    settings.refused && `The changed settings were refused, so the earlier ones still apply. ${settings.reason || "An admin's key shows why."}`,
    settings.need_restart.length && `These settings wait for a restart: ${settings.need_restart.join(", ")}.`,
  ].filter(Boolean));
  offer("model", status.models);
  offer("key", status.keys);
  draw("charts", { hour: status.hour, minutes: status.minutes }, charts);
  draw("backends", status.backends, backends);
  byId("held").hidden = !isInUse();
  if (isInUse()) return;
  draw("repairs", status.repairs, repairs); // it stands above the requests, and would push them down
  draw("requests", { rows: status.requests, meanings: status.meanings, mayOpen: you.recordings, isFiltered }, requests);
}

/** Tells whether somebody aims at the requests, has selected some of their text, or reads one's recording. */
function isInUse() {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && byId("requests").contains(selection.anchorNode);
  return drawn.has("requests") && (isSelected || dialog.open || performance.now() - pointedAt < AIMING);
}

/** Fills a part of the page if its data has changed. The focus stays where it is. */
function draw(id, data, build) {
  const part = byId(id), json = JSON.stringify(data);
  if (drawn.get(id) === json) return;
  const focused = part.contains(document.activeElement) && document.activeElement.value;
  drawn.set(id, json);
  part.replaceChildren(...[build(data)].flat());
  if (focused) [...part.querySelectorAll("button")].find((button) => button.value === focused)?.focus({ preventScroll: true });
}

function notify(texts) {
  draw("notices", texts, () => texts.map((text) => element("p", { class: "notice" }, text)));
}

/** Makes a filter offer `names`, and what is chosen in it even if no request has that any more. */
function offer(id, names) {
  const select = byId(id), chosen = select.value;
  const offered = [...new Set([...names, chosen])].filter(Boolean);
  draw(id, offered, () => [new Option("All", ""), ...offered.map((name) => new Option(name, name, false, name === chosen))]);
  select.parentElement.hidden = !offered.length;
}

async function openRecording(name) {
  const content = byId("recording");
  byId("recording-title").textContent = name;
  content.replaceChildren(empty("Loading…"));
  dialog.showModal();
  const parts = await ask(`recordings/${encodeURIComponent(name)}`).then(recording, (error) => [
    element("p", { class: "bad", role: "alert" }, `It cannot be opened: ${error.message}.`),
  ]);
  if (byId("recording-title").textContent === name) content.replaceChildren(...parts);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("secret").value.trim();
  byId("secret").value = "";
  if (!/^[!-~]+$/.test(key)) return askForKey("A key is made of visible ASCII characters.");
  sessionStorage.setItem("key", key);
  refresh();
});
byId("forget").addEventListener("click", () => askForKey(""));
byId("pause").addEventListener("click", ({ target }) => {
  isPaused = !isPaused;
  target.textContent = isPaused ? "Resume" : "Pause";
  refresh();
});
byId("filters").addEventListener("change", () => {
  drawn.delete("requests");
  refresh();
});
byId("requests").addEventListener("pointermove", () => (pointedAt = performance.now()));
byId("requests").addEventListener("pointerleave", () => (pointedAt = -AIMING));
byId("requests").addEventListener("click", ({ target }) => target.matches("button") && openRecording(target.value));
document.addEventListener("visibilitychange", () => !document.hidden && !isPaused && byId("sign-in").hidden && refresh());
refresh();
