// What a run is doing at this moment.

const MOST_OPEN_CALLS = 20;
const NOT_STREAMING = "No text yet. A call streams if this page was open when it began, or with --stream.";

function openCall(call, { journal, now, questions }) {
  const { data, path, at } = call;
  const isAsking = questions.some((one) => isWithin(pathOf(one.key), path));
  const retry = retriesAt(path, journal).findLast((one) => one.at >= at);
  const note = isAsking
    ? "It waits for your answer."
    : (retry?.data.message ?? (isOpenModelCall(call) && now - at > 5 && NOT_STREAMING));
  return h(
    ".open-call",
    h(
      "header",
      opener(data.key, data.name),
      h("span.gist.muted", journal.owner(path)?.label),
      h("span.figures", duration(Math.max(0, now - at))),
    ),
    data.text ? h(".tail", h(".text", data.text.slice(-1500))) : note && h(".text.muted", note),
  );
}

function nowParts(run) {
  const { journal, open, questions, record } = run;
  const waiting = [...journal.jobs.values()].filter((job) => !job.end && !job.attempts.length && !record.spec.bulk);
  const last = journal.inOrder.at(-1);
  const parts = present([
    ["no_worker", "handed_back"].includes(last?.kind) && h(".text.error", last.data.message),
    open.slice(0, MOST_OPEN_CALLS).map((one) => openCall(one, run)),
    open.length > MOST_OPEN_CALLS && h("p.muted", `And ${open.length - MOST_OPEN_CALLS} more.`),
    waiting.length > 0 && h("p.muted", `In the queue: ${oneLine(waiting.map((job) => job.label).join(", "))}`),
  ]);
  if (parts.length) return parts;
  return h(
    "p.muted",
    questions.length
      ? "It waits for your answer."
      : record.spec.bulk
        ? "An evaluation's sample shows each call once it has finished."
        : "It is between calls.",
  );
}
