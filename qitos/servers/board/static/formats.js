// Numbers, times and texts, as people read them.

const count = (number) => Math.round(number).toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number, digits = 2) => String(Number(Number(number).toFixed(digits)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const tokensOf = (usage) => (usage.estimated ? "~" : "") + count(usage.input_tokens + usage.output_tokens);
const money = (cost) =>
  cost == null
    ? "no price"
    : `$${cost.toLocaleString("en", cost < 10 ? { maximumSignificantDigits: 4 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;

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
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});
const when = (seconds) => set(h("time", DATE.format(seconds * 1000)), { title: new Date(seconds * 1000).toString() });

const oneLine = (value, most = 200) => {
  const text = asText(value ?? "")
    .slice(0, most * 4)
    .replace(/\s+/g, " ")
    .trim();
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
};

/** Marks from 0 to at most `most`, about `wanted` of them, at round numbers. */
function ticks(most, wanted, steps = []) {
  const rough = most / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step =
    (rough > 10 && steps.find((one) => one >= rough)) ||
    [1, 2, 5, 10].map((one) => one * power).find((one) => one >= rough);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, n) => n * step);
}
