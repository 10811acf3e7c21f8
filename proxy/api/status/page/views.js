// The page's tables and the view of a recording. Each is a function from the gateway's data to elements.
import { clock, count, duration, element } from "./charts.js";

const OUTCOMES = { ok: "good", cancelled: "quiet" };
const CUT_OFF = ["length", "content_filter"];

export const empty = (...text) => element("p", { class: "empty" }, ...text);
const lines = (...parts) => parts.filter(Boolean).map((part) => element("div", {}, part));
const marked = (kind, text) => element("span", { class: kind }, text);
const day = (time) => new Date(time * 1000).toLocaleDateString([], { dateStyle: "medium" });
const repairsOf = (made) => Object.entries(made ?? {}).map(([kind, times]) => [kind, times > 1 ? `${kind} ×${times}` : kind]);

/** Returns a table. Each column is a heading, a class, and a function that gives a row's cell. */
function table(columns, rows) {
  const cells = (row) => columns.map(([label, kind, cell]) => element("td", { class: kind, "data-label": label }, cell(row)));
  return element("table", {},
    element("thead", {}, element("tr", {}, columns.map(([label, kind]) => element("th", { class: kind, scope: "col" }, label)))),
    element("tbody", {}, rows.map((row) => element("tr", {}, cells(row)))));
}

export function backends(all) {
  const rows = all.flatMap((backend) => (backend.models.length ? backend.models : [{}]).map((model) => ({ backend, model })));
  const health = ({ up, has_address }) => (up ? marked("good", "up") : marked("bad", has_address === false ? "no address" : "down"));
  return table([
    ["Backend", "wide", ({ backend }) => lines(backend.name, backend.kind)],
    ["Health", "word", ({ backend }) => health(backend)],
    ["Model", "name", ({ model }) => model.name ?? marked("quiet", "none asked yet")],
    ["Path", "", ({ model }) => (model.obstacle ? lines(model.path, `since ${model.obstacle}`) : model.path)],
    ["Dialect", "word", ({ model }) => model.path && (model.dialect ?? "unknown")],
    ["Slots in use", "number", ({ model }) => model.path && `${model.busy} of ${model.slots}`],
    ["Queue", "number", ({ model }) => model.queued],
  ], rows);
}

export function repairs(all) {
  if (!all.length) return empty("Nothing has needed a repair.");
  return element("ul", {}, all.map((repair) => element("li", {},
    element("code", { class: "warn" }, repair.kind), marked("number", count(repair.count)), marked("quiet", repair.meaning))));
}

/** Returns the lines that say how a request has ended, and why. */
function ending(row, meanings) {
  const explained = repairsOf(row.repairs).map(([kind, label]) => [element("code", { class: "warn" }, label), ` ${meanings[kind]}`]);
  if (row.cause) return lines(...failure(row.cause, row.error), ...explained);
  if (row.status >= 400) return lines(marked("bad", `${row.status}, from the backend`), ...explained);
  if (CUT_OFF.includes(row.finish)) return lines(marked("warn", `cut off: ${row.finish}`), ...explained);
  return lines(marked(OUTCOMES[row.outcome], [row.outcome, row.finish].filter(Boolean).join(": ")), ...explained);
}

function failure({ status, by, field, reason }, kind) {
  const who = by === "model" ? "the model's answer was refused" : `the ${by} ${status < 500 ? "refused it" : "failed"}`;
  return [
    [marked("bad", `${status}, ${who}`), field && ", for ", field && element("code", {}, field)],
    reason ?? `${kind ?? "An error"}. Only the request's own key sees the reason, which may quote its text.`,
  ];
}

export function requests({ rows, meanings, mayOpen, isFiltered }) {
  if (!rows.length) {
    const api = element("code", {}, new URL("../v1", location.href).href);
    return isFiltered ? empty("No request fits these filters.") : empty("No request has ended yet. Point a client at ", api, ".");
  }
  const opener = (row) => element("button", { type: "button", value: row.recording, "aria-label": `Open the recording of ${row.id}` }, "Open");
  const labelled = (label, value) => value && [marked("quiet", `${label} `), value];
  const times = (row) => [labelled("queued", row.queued && duration(row.queued)), labelled("first token", duration(row.first_token))];
  const tokens = (row) => row.prompt_tokens != null && [labelled("in", count(row.prompt_tokens)), labelled("out", count(row.completion_tokens))];
  return table([
    ["Ended", "word", (row) => lines(clock(row.time), day(row.time))],
    ["Request", "wide", (row) => lines(element("code", {}, row.id), `${row.method} ${row.path}`, labelled("key", row.key))],
    ["Model", "name", (row) => lines(row.model, row.backend)],
    ["Outcome", "wide prose", (row) => ending(row, meanings)],
    ["Time", "number", (row) => lines(duration(row.seconds), ...times(row))],
    ["Tokens", "number", (row) => lines(...(tokens(row) || []))],
    mayOpen && rows.some((row) => row.recording) && ["Recording", "word", (row) => row.recording && opener(row)],
  ].filter(Boolean), rows);
}

export function recording({ prompts, sides, repairs: made, rejections }) {
  const part = ({ text, added }) => (added ? element("mark", {}, text) : text);
  const legend = (parts) => parts.some(({ added }) => added) && [" · ", element("mark", {}, "added by the gateway")];
  const prompt = ({ heading, parts }) => element("div", { class: "prompt" },
    element("h3", {}, heading, legend(parts)), element("pre", { tabindex: 0 }, parts.map(part)));
  const side = ({ heading, text }) => element("div", {}, element("h3", {}, heading), element("pre", {}, text));
  return [
    ...prompts.map(prompt),
    element("div", { class: "pair" }, sides.map(side)),
    ...lines(...rejections.map((reason) => `Refused and asked for again: ${reason}`)),
    ...lines(`Repairs: ${repairsOf(made).map(([, label]) => label).join(", ") || "none"}`),
  ];
}
