// Formats, and the small parts that several views share.

const count = (number) => Math.round(number).toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number, digits = 2) => String(Number(Number(number).toFixed(digits)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const tokensOf = (usage) => (usage.estimated ? "~" : "") + count(usage.input_tokens + usage.output_tokens);
const money = (cost) =>
  cost == null ? "–" : cost.toLocaleString("en", { maximumSignificantDigits: cost < 100 ? 3 : 6 });

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(Math.max(0, seconds) * 1000)} ms`;
  if (seconds < 59.95) return `${rounded(seconds, 1)} s`;
  const all = Math.round(seconds);
  const [large, small, units] =
    all < 3600 ? [all / 60, all % 60, ["min", "s"]] : [all / 3600, (all % 3600) / 60, ["h", "min"]];
  return `${Math.floor(large)} ${units[0]}` + (small >= 1 ? ` ${Math.floor(small)} ${units[1]}` : "");
}

const bytes = (size) =>
  size < 1024 ? `${size} B` : size < 2 ** 20 ? `${rounded(size / 1024, 1)} KiB` : `${rounded(size / 2 ** 20, 1)} MiB`;

const DATE = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
});
const when = (seconds) =>
  set(h("time", DATE.format(seconds * 1000)), { title: new Date(seconds * 1000).toString() });

const oneLine = (value, most = 200) => {
  const text = asText(value ?? "").slice(0, most * 4).replace(/\s+/g, " ").trim();
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
};

const TONES = new Map(Object.entries({
  completed: "good", passed: "good", new: "good", stop: "accent", running: "live",
  waiting: "attention", incomplete: "warn", truncated: "warn", retry: "warn", changed: "warn",
  failed: "bad", wrong: "bad", errors: "bad", deleted: "bad",
}));
const chip = (text, tone = TONES.get(text) ?? "plain") => h(`span.chip.${tone}`, text);

function meter(share) {
  const width = `${100 * Math.min(1, Math.max(0, share))}%`;
  return h("span.meter", set(h("span"), { style: { width } }));
}

const score = (value) =>
  value != null && set(h("span.score", meter(value), rounded(value)), { title: "Score" });
const verdictOf = (verdict) =>
  verdict && h(".verdict", chip(verdict.action), score(verdict.score), h("span", verdict.reason));

const LONG_TEXT = 20000;

/** Text as it was written. A very long one waits for a click, since laying it out is slow. */
function prose(value, description = ".text") {
  const text = asText(value ?? "");
  const fenced = (part) => part.split(/(^```[^]*?^```)/m).map((one, n) => (n % 2 ? h("code", one) : one));
  const box = h(description, fenced(text.slice(0, LONG_TEXT)));
  if (text.length > LONG_TEXT) {
    box.append("\n", button(`Show all ${count(text.length)} characters`, () => fill(box, fenced(text))));
  }
  return box;
}

const code = (value) => prose(value, "pre.text.code");
const button = (label, onclick, classes = "") => set(h(`button.button${classes}`, label), { onclick });
const link = (href, ...children) => set(h("a", children), { href });
const field = (label, ...content) => h(".field", h("h4", label), content);
const card = (title, ...content) => h("section.card", title && h("header", title), h(".body", content));
const empty = (title, ...advice) => h(".empty", h("h3", title), h("p", advice));
const bullets = (tag, items) => h(tag, items.map((item) => h("li.text", item)));
const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([name, value]) => value != null && h("", h("dt", name), h("dd", value))));

/** `columns` maps a heading, or "heading.class", to the function that gives a row's cell. */
function table(columns, rows, hrefOf) {
  const parts = Object.entries(columns).map(([name, cell]) => [name.split("."), cell]);
  const line = (row) => {
    const cells = parts.map(([[, ...classes], cell]) => h(["td", ...classes].join("."), cell(row)));
    if (!hrefOf) return h("tr", cells);
    const onclick = (event) => {
      if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = hrefOf(row);
    };
    return set(h("tr.linked", cells), { onclick });
  };
  const headings = parts.map(([[name, ...classes]]) => h(["th", ...classes].join("."), name));
  return h(".table.scrolls", h("table", h("thead", h("tr", headings)), h("tbody", rows.map(line))));
}

/** `options` are pairs of value and label. */
function choice(label, options, chosen, onchange) {
  const select = h("select", options.map(([value, text]) => set(h("option", text), { value })));
  select.value = chosen ?? "";
  return set(select, { "aria-label": label, "data-key": label, onchange: () => onchange(select.value) });
}

function searchBox(placeholder, value, onsearch) {
  let timer;
  const input = set(h("input"), { type: "search", placeholder, "aria-label": placeholder, value });
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && onsearch(input.value), 150);
  };
  return set(input, { oninput });
}

/** Marks from 0 to at most `most`, about `wanted` of them, at round numbers. */
function ticks(most, wanted, steps = []) {
  const rough = most / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = (rough > 10 && steps.find((one) => one >= rough))
    || [1, 2, 5, 10].map((one) => one * power).find((one) => one >= rough);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, n) => n * step);
}
