// The small parts that several views share.

const TONES = new Map(
  Object.entries({
    completed: "good",
    passed: "good",
    new: "good",
    stop: "accent",
    running: "live",
    waiting: "attention",
    incomplete: "warn",
    truncated: "warn",
    retry: "warn",
    changed: "warn",
    interrupted: "warn",
    stopped: "warn",
    partial: "warn",
    edited: "warn",
    detached: "live",
    rejected: "bad",
    failed: "bad",
    wrong: "bad",
    errors: "bad",
    deleted: "bad",
  }),
);
const chip = (text, tone = TONES.get(text) ?? "plain") => h(`span.chip.${tone}`, text);

function meter(share) {
  const width = `${100 * Math.min(1, Math.max(0, share))}%`;
  return h("span.meter", set(h("span"), { style: { width } }));
}

const score = (value) => value != null && set(h("span.score", meter(value), rounded(value)), { title: "Score" });
const verdictOf = (verdict) =>
  verdict && h(".verdict", chip(verdict.action), score(verdict.score), h("span", verdict.reason));

const LONG_TEXT = 20000;
const MORE_TEXT = 200000;

/** Text as it was written. A very long one comes a part at a time, since laying it out is slow. */
function prose(value, description = ".text") {
  const [text, box] = [asText(value ?? ""), h(description)];
  const fenced = (part) => part.split(/(^```[^]*?^```)/m).map((one, n) => (n % 2 ? h("code", one) : one));
  const more = (from) =>
    button(
      text.length - from > MORE_TEXT
        ? `Show more of ${count(text.length)} characters`
        : `Show all ${count(text.length)} characters`,
      (event) => event.target.replaceWith(...part(from, from + MORE_TEXT)),
      ".rest-of-text",
    );
  const part = (from, to) => present([fenced(text.slice(from, to)), to < text.length && more(to)]);
  return fill(box, part(0, LONG_TEXT));
}

/** The first lines of a long text, with a control that shows the rest. */
function clipped(value, description) {
  const text = asText(value ?? "");
  if (text.length < 500 && text.split("\n").length < 9) return prose(text, description);
  return h(
    ".clipped",
    prose(text, description),
    h("details", h("summary", h("span.more", "Show all"), h("span.less", "Show less"))),
  );
}

const code = (value) => prose(value, "pre.text.code");
const button = (label, onclick, classes = "") => set(h(`button.button${classes}`, label), { onclick, type: "button" });
/** It opens `key` in the run's panel. */
const opener = (key, label, description = "button.opener") =>
  set(h(description, label), { "data-key": key, type: "button" });
const folded = (title, ...content) => h("details.message", h("summary", h("b", title)), content);
/** One of our own sentences, in which backticks mark a command. */
const sentence = (text) => text?.split("`").map((part, n) => (n % 2 ? h("code", part) : part));
/** The same for a `Purpose`, whose one command is the user's, and may hold backticks itself. */
const effectOf = (text) => text.split(/`([^]*)`/).map((part, n) => (n % 2 ? h("code", part) : part));
const link = (href, ...children) => set(h("a", children), { href });
const field = (label, ...content) => h(".field", h("h4", label), content);
const card = (title, ...content) => h("section.card", title && h("header", title), h(".body", content));
const empty = (title, ...advice) => h(".empty", h("h3", title), h("p", advice));
const bullets = (tag, items) =>
  h(
    tag,
    items.map((item) => h("li.text", item)),
  );
const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(([name, value]) => value != null && h("", h("dt", name), h("dd", value))),
  );

/** `columns` maps a heading, or "heading.class", to the function that gives a row's cell. */
function table(columns, rows, hrefOf) {
  const parts = Object.entries(columns).map(([name, cell]) => [name.split("."), cell]);
  const line = (row) => {
    const cells = parts.map(([[, ...classes], cell]) => h(["td", ...classes].join("."), cell(row)));
    if (!hrefOf) return h("tr", cells);
    const onclick = (event) => {
      if (event.target.closest("a") || !getSelection().isCollapsed) return;
      event.currentTarget.querySelector("a").focus({ preventScroll: true }); // Back returns to it.
      location.hash = hrefOf(row);
    };
    return set(h("tr.linked", cells), { onclick });
  };
  const headings = parts.map(([[name, ...classes]]) => h(["th", ...classes].join("."), name));
  return h(".table.scrolls", h("table", h("thead", h("tr", headings)), h("tbody", rows.map(line))));
}

/** `options` are pairs of value and label. */
function choice(label, options, chosen, onchange) {
  const select = h(
    "select",
    options.map(([value, text]) => set(h("option", text), { value })),
  );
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

/** Why a run or an evaluation is not simply going on or done, and what to do about it. */
const situationBox = ({ state, reason, advice }, ...more) =>
  reason &&
  h(
    `.situation.${TONES.get(state) ?? "plain"}`,
    clipped(reason),
    more,
    advice && h("p", h("b", "Next: "), sentence(advice)),
  );

/** A place for what has to be fetched. While the board or Redis is away, it says so and tries again. */
function loaded(load, draw) {
  const slot = h(".loaded", h("p.muted", "Loading…"));
  const again = () =>
    load()
      .then((data) => fill(slot, draw(data)))
      .catch((error) => {
        fill(slot, h("p.error", error.message));
        if (error.mayPass) setTimeout(() => slot.isConnected && again(), 2000);
      });
  again();
  return slot;
}

function copyButton(text) {
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // Plain HTTP from another machine has no clipboard API.
      const source = document.body.appendChild(h("textarea", text));
      source.select();
      document.execCommand("copy");
      source.remove();
      copy.focus();
    }
    fill(copy, "Copied");
    setTimeout(() => fill(copy, "Copy"), 1500);
  });
  return copy;
}
