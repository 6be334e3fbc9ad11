// The run as an outline.

const UNLISTED = [
  "started",
  "job",
  "job_failed",
  "quorum",
  "plan",
  "ledger",
  "simulation",
  "released",
  "question_purpose",
  "standing",
  "call_stood",
  "resumed_by_person",
];
const took = (entry) => duration(entry.at - entry.data.started);

function traceLine(key, kind, name, gist, ...figures) {
  const line = h(
    `button.line.${kind}`,
    h("i"),
    h("b", name),
    h("span.gist", gist),
    h(
      "span.figures",
      present(figures).map((one) => h("span", one)),
    ),
  );
  return set(line, { "data-key": key });
}

/** Whether a person changed or refused the code that a tool was called with. */
function reviewChip(entry, journal) {
  const reviews = journal.reviewsWithin(entry.path).filter((one) => one.answer);
  return reviews.some((one) => one.edited)
    ? chip("edited")
    : reviews.some((one) => !one.answer.data.approved) && chip("rejected");
}

function entryLine(entry, journal) {
  const { key, kind, data } = entry;
  switch (kind) {
    case "open":
      return traceLine(key, "live", data.name, "Under way");
    case "call_broke_off":
      return traceLine(key, "bad", data.name, oneLine(data.error), chip("failed"), took(entry));
    case "call":
      return traceLine(
        key,
        "call",
        data.role,
        oneLine(data.text || data.tool_calls),
        `${tokensOf(data.usage)} tok`,
        data.inherited ? "inherited" : took(entry),
      );
    case "tool":
    case "record":
      return traceLine(
        key,
        data.failure ? "bad" : "tool",
        data.name,
        oneLine(data.failure ?? data.value),
        reviewChip(entry, journal),
        took(entry),
      );
    case "step":
      if (!data.verdict && entry.scope) return null;
      return traceLine(
        key,
        "step",
        `Step ${data.step}`,
        data.verdict?.reason ?? data.mode,
        data.verdict && [score(data.verdict.score), chip(data.verdict.action)],
      );
    case "recovered":
      return traceLine(key, "warn", "recovered", `Its worker was lost. It goes on in ${data.process}.`);
    case "question":
      return traceLine(
        key,
        "warn",
        `${data.topic} to review`,
        oneLine(data.text),
        journal.review(data.key).edited && chip("replaced"),
      );
    case "answer":
      return traceLine(
        key,
        data.approved ? "plain" : "bad",
        data.approved ? "approved" : "rejected",
        oneLine(data.text),
        journal.review(key)?.edited && chip("edited"),
      );
    case "driving":
      return traceLine(key, "plain", "started", data.process);
    case "ended":
      return traceLine(key, "plain", "ended", data.status);
    case "failure":
      return traceLine(key, "bad", "failure", oneLine(data.error.message));
    default:
      return traceLine(key, data.message ? "warn" : "plain", kind, oneLine(data.message ?? data));
  }
}

function trace(journal, open) {
  const owned = Map.groupBy([...journal.entries.values(), ...open], (entry) => journal.owner(entry.path));
  const shown = new Set();
  const jobLines = (job) => {
    if (shown.has(job)) return null;
    shown.add(job);
    const line = traceLine(
      jobKey(job),
      jobError(job) ? "bad" : "job",
      job.label,
      oneLine(jobReport(job)),
      job.end?.kind === "job" && took(job.end),
    );
    return [line, h(".nested", lines(job))];
  };
  const lines = (job) =>
    (owned.get(job) ?? []).map((entry) =>
      attempt(() =>
        entry.kind === "submitted"
          ? entry.paths.map((path) => jobLines(journal.jobs.get(path)))
          : !UNLISTED.includes(entry.kind) && entryLine(entry, journal),
      ),
    );
  return h(".trace", lines(null));
}
