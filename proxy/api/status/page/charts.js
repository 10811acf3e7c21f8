// The small charts, and the helpers that they share with the page.

/** Returns an element. Its children are nodes or text, and text is never read as markup. */
export function element(tag, attributes, ...children) {
  const isDrawn = ["svg", "g", "rect", "title"].includes(tag);
  const node = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const clock = (time, timeStyle = "medium") => new Date(time * 1000).toLocaleTimeString([], { timeStyle });

export function duration(seconds) {
  if (seconds == null) return "";
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
}

const share = (period) => (period.prompt_tokens ? Math.min(period.cached_tokens / period.prompt_tokens, 1) : null);
const percent = (value) => (value == null ? "" : `${Math.round(100 * value)}%`);

const timeChart = (title, name) => ({
  title,
  format: duration,
  headline: (hour) => hour[`${name}_p50`],
  series: [
    ["p95", "pale", (period) => period[`${name}_p95`]],
    ["median", "main", (period) => period[`${name}_p50`]],
  ],
});

// Each series is a label, a colour and its value in a period. All rise from zero, and a later one is drawn in front.
const CHARTS = [
  {
    title: "Requests",
    format: count,
    headline: (hour) => hour.requests,
    series: [
      ["all", "pale", (period) => period.requests],
      ["repaired", "warn", (period) => period.repaired],
      ["failed", "bad", (period) => period.failed],
    ],
  },
  {
    title: "Tokens",
    format: count,
    headline: (hour) => hour.prompt_tokens + hour.completion_tokens,
    series: [
      ["read", "pale", (period) => period.prompt_tokens],
      ["written", "main", (period) => period.completion_tokens],
    ],
  },
  { title: "Cache reuse", format: percent, headline: share, top: 1, series: [["of prompt tokens", "main", share]] },
  timeChart("Time to the first token", "first_token"),
  timeChart("Time to the last token", "seconds"),
];

export function charts({ hour, minutes }) {
  return CHARTS.map((chart) => figure(chart, hour, minutes));
}

function figure({ title, format, headline, series, top }, hour, minutes) {
  const peak = Math.max(...minutes.flatMap((minute) => series.map(([, , value]) => value(minute) ?? 0)));
  const told = (period) => series.map(([label, , value]) => `${format(value(period)) || "–"} ${label}`);
  const bars = minutes.map((minute, x) => {
    const parts = series.map(([, colour, value]) => [colour, (value(minute) ?? 0) / (top ?? peak)]);
    // The tallest goes behind, so that none is hidden.
    const drawn = parts.filter(([, height]) => height > 0).sort((one, other) => other[1] - one[1]);
    return element("g", {}, element("title", {}, `${clock(minute.time, "short")}: ${told(minute).join(", ")}`),
      drawn.map(([colour, exact]) => {
        const height = Math.max(exact, 0.03);
        return element("rect", { class: `series-${colour}`, x, y: 1 - height, width: 0.8, height });
      }));
  });
  const scale = peak ? `peak ${format(peak)}` : "nothing yet";
  const frame = { viewBox: `0 0 ${minutes.length} 1`, preserveAspectRatio: "none", role: "img" };
  return element("figure", { class: "card" },
    element("figcaption", {}, element("h3", {}, title), element("strong", {}, format(headline(hour)) || "–")),
    element("div", { class: "legend" },
      told(hour).map((text, index) => element("span", { class: `series-${series[index][1]}` }, text))),
    element("svg", { ...frame, "aria-label": `${title} by minute: ${scale}` }, bars),
    element("div", { class: "axis" }, [clock(minutes[0].time, "short"), scale, "now"].map((text) => element("span", {}, text))));
}
