// The status page: it asks for `status` every two seconds, and shows the answer.

import { charts, clock, count, duration, element } from "./charts.js";

const INTERVAL = 2000;
const PATIENCE = 10000;
const OUTCOMES = { ok: "good", cancelled: "quiet" };

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const drawn = new Map();
let key = sessionStorage.getItem("key") ?? "";
let isPaused = false;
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
    settings.refused && "The changed settings were refused, so the earlier ones still apply. The log says why.",
    settings.need_restart.length && `These settings wait for a restart: ${settings.need_restart.join(", ")}.`,
  ].filter(Boolean));
  offer("model", status.models);
  offer("key", status.keys);
  draw("charts", { hour: status.hour, minutes: status.minutes }, charts);
  draw("backends", status.backends, backends);
  draw("repairs", status.repairs, repairs);
  draw("requests", { rows: status.requests, mayOpen: you.recordings, isFiltered }, requests);
}

/** Fills a part of the page if its data has changed. Text that is selected stays, and so does the focus. */
function draw(id, data, build) {
  const part = byId(id), json = JSON.stringify(data), selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  const isHeld = isSelected || (dialog.open && part === byId("requests"));
  if (drawn.get(id) === json || isHeld) return;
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

const empty = (...text) => element("p", { class: "empty" }, ...text);
const lines = (...parts) => parts.filter(Boolean).map((part) => element("div", {}, part));
const marked = (kind, text) => element("span", { class: kind }, text);

/** Returns a table. Each column is a heading, a class, and a function that gives a row's cell. */
function table(columns, rows) {
  const cells = (row) => columns.map(([label, kind, cell]) => element("td", { class: kind, "data-label": label }, cell(row)));
  return element("table", {},
    element("thead", {}, element("tr", {}, columns.map(([label, kind]) => element("th", { class: kind, scope: "col" }, label)))),
    element("tbody", {}, rows.map((row) => element("tr", {}, cells(row)))));
}

function backends(all) {
  const rows = all.flatMap((backend) => (backend.models.length ? backend.models : [{}]).map((model) => ({ backend, model })));
  const health = ({ up, has_address }) => (up ? marked("good", "up") : marked("bad", has_address === false ? "no address" : "down"));
  return table([
    ["Backend", "wide", ({ backend }) => lines(backend.name, backend.kind)],
    ["Health", "word", ({ backend }) => health(backend)],
    ["Model", "", ({ model }) => model.name ?? marked("quiet", "none asked yet")],
    ["Path", "", ({ model }) => (model.obstacle ? lines(model.path, `since ${model.obstacle}`) : model.path)],
    ["Dialect", "word", ({ model }) => model.path && (model.dialect ?? "unknown")],
    ["Slots in use", "number", ({ model }) => model.path && `${model.busy} of ${model.slots}`],
    ["Queue", "number", ({ model }) => model.queued],
  ], rows);
}

function repairs(all) {
  if (!all.length) return empty("Nothing has needed a repair.");
  return element("ul", {}, all.map((repair) => element("li", {},
    element("code", { class: "warn" }, repair.kind), marked("number", count(repair.count)), marked("quiet", repair.meaning))));
}

const repairsOf = (made) => Object.entries(made ?? {}).map(([kind, times]) => (times > 1 ? `${kind} ×${times}` : kind));

function requests({ rows, mayOpen, isFiltered }) {
  if (!rows.length) {
    const api = element("code", {}, new URL("../v1", location.href).href);
    return isFiltered ? empty("No request fits these filters.") : empty("No request has ended yet. Point a client at ", api, ".");
  }
  const opener = (row) => element("button", { type: "button", value: row.recording, "aria-label": `Open the recording of ${row.id}` }, "Open");
  const outcome = (row) => marked(`word ${OUTCOMES[row.outcome] ?? "bad"}`, row.outcome.replace("_", " "));
  return table([
    ["Ended", "word", (row) => clock(row.time)],
    ["Request", "wide", (row) => lines(element("code", {}, row.id), `${row.method} ${row.path}`)],
    rows.some((row) => row.key) && ["Key", "", (row) => row.key],
    ["Model", "", (row) => lines(row.model, row.backend)],
    ["Outcome", "wide word", (row) => lines(outcome(row), row.error)],
    ["Queued", "number", (row) => duration(row.queued)],
    ["First token", "number", (row) => duration(row.first_token)],
    ["Total", "number", (row) => duration(row.seconds)],
    ["Tokens in, out", "number", (row) => row.prompt_tokens != null && `${count(row.prompt_tokens)}, ${count(row.completion_tokens)}`],
    ["Repairs", "wide", (row) => lines(...repairsOf(row.repairs).map((text) => element("code", { class: "warn word" }, text)))],
    mayOpen && rows.some((row) => row.recording) && ["Recording", "word", (row) => row.recording && opener(row)],
  ].filter(Boolean), rows);
}

async function openRecording(name) {
  const content = byId("recording");
  byId("recording-title").textContent = name;
  content.replaceChildren(empty("Loading…"));
  dialog.showModal();
  const parts = await ask(`recordings/${encodeURIComponent(name)}`).then(
    ({ sides, repairs: made, rejections }) => [
      element("div", { class: "pair" }, sides.map(({ heading, text }) => element("div", {}, element("h3", {}, heading), element("pre", {}, text)))),
      ...lines(...rejections.map((reason) => `Refused and asked for again: ${reason}`), `Repairs: ${repairsOf(made).join(", ") || "none"}`),
    ],
    (error) => [element("p", { class: "bad", role: "alert" }, `It cannot be opened: ${error.message}.`)],
  );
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
byId("filters").addEventListener("change", refresh);
byId("requests").addEventListener("click", ({ target }) => target.matches("button") && openRecording(target.value));
document.addEventListener("visibilitychange", () => !document.hidden && !isPaused && byId("sign-in").hidden && refresh());
refresh();
