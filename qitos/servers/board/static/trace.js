// The run as an outline, and the panel in which one call, tool, job or step opens.

const UNLISTED = ["started", "job", "job_failed", "quorum", "plan", "ledger", "simulation", "released"];
const took = (entry) => duration(entry.at - entry.data.started);

function traceLine(key, kind, name, gist, ...figures) {
  const line = h(`button.line.${kind}`, h("i"), h("b", name), h("span.gist", gist), h("span.figures", present(figures).map((one) => h("span", one))));
  return set(line, { "data-key": key });
}

function entryLine(entry) {
  const { key, kind, data } = entry;
  switch (kind) {
    case "call":
      return traceLine(key, "call", data.role, oneLine(data.text || data.tool_calls), `${tokensOf(data.usage)} tok`, data.inherited ? "inherited" : took(entry));
    case "tool":
    case "record":
      return traceLine(key, data.failure ? "bad" : "tool", data.name, oneLine(data.failure ?? data.value), took(entry));
    case "step":
      if (!data.verdict && entry.scope) return null;
      return traceLine(key, "step", `Step ${data.step}`, data.verdict?.reason ?? data.mode, data.verdict && [score(data.verdict.score), chip(data.verdict.action)]);
    case "recovered":
      return traceLine(key, "warn", "recovered", `Its worker was lost. It goes on in ${data.process}.`);
    case "question":
      return traceLine(key, "warn", `${data.topic} to review`, oneLine(data.text));
    case "answer":
      return traceLine(key, data.approved ? "plain" : "bad", data.approved ? "approved" : "rejected", oneLine(data.text));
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

function trace(journal) {
  const owned = Map.groupBy(journal.entries.values(), (entry) => journal.owner(entry.path));
  const shown = new Set();
  const jobLines = (job) => {
    if (shown.has(job)) return null;
    shown.add(job);
    const line = traceLine(jobKey(job), jobError(job) ? "bad" : "job", job.label, oneLine(jobReport(job)), job.end?.kind === "job" && took(job.end));
    return [line, h(".nested", lines(job))];
  };
  const lines = (job) => (owned.get(job) ?? []).map((entry) => attempt(() =>
    entry.kind === "submitted"
      ? entry.paths.map((path) => jobLines(journal.jobs.get(path)))
      : !UNLISTED.includes(entry.kind) && entryLine(entry)));
  return h(".trace", lines(null));
}

const usageFacts = (usage) => ({
  "Tokens in": (usage.estimated ? "~" : "") + count(usage.input_tokens),
  Cached: usage.cached_tokens ? count(usage.cached_tokens) : null,
  "Written to cache": usage.cache_write_tokens ? count(usage.cache_write_tokens) : null,
  "Tokens out": (usage.estimated ? "~" : "") + count(usage.output_tokens),
  Reasoning: usage.reasoning_tokens ? count(usage.reasoning_tokens) : null,
  Cost: usage.cost == null ? "no price" : money(usage.cost),
});

function callDetail(entry, journal) {
  const { data } = entry;
  const retries = [...journal.entries.values()].filter((one) => one.kind === "retry" && one.path === entry.path);
  const message = ({ role, content, tool_calls }, n) => {
    const turn = h("details.message", h("summary", h("b", role), h("span", oneLine(content, 120))), content && prose(content), tool_calls && code(tool_calls));
    turn.open = n === data.messages.length - 1 || asText(content ?? "").length < 500;
    return turn;
  };
  return [data.role,
    facts({ Model: data.model, Time: data.inherited ? null : took(entry), ...usageFacts(data.usage) }),
    data.inherited && h("p.muted", "The run that this one was forked from paid for this call."),
    retries.length > 0 && field("Retries", bullets("ol", retries.map((one) => one.data.message))),
    field(["Reply ", data.truncated && chip("truncated")], prose(data.text, ".text.reply"), data.tool_calls?.length > 0 && code(data.tool_calls)),
    field("Prompt", data.messages.map(message)),
    facts({ Process: data.process, Request: data.request_id })];
}

function jobDetail(job, journal) {
  const { end, attempts, queued } = job;
  const usage = totalUsage(journal.within(job.path));
  const began = attempts[0]?.at ?? end?.data.started;
  const [value, report] = [jobValue(job), jobReport(job)];
  return [job.label,
    facts({
      Queued: began && queued ? duration(began - queued) : null,
      Time: end?.kind === "job" ? took(end) : null,
      Recoveries: attempts.filter((one) => one.kind === "recovered").length || null,
      Calls: usage.calls,
      ...usageFacts(usage),
    }),
    end ? field(jobError(job) ? "Error" : "Result", prose(report, ".text.reply")) : h("p.muted", "It has no result."),
    end?.data.error?.details?.traceback && code(end.data.error.details.traceback),
    value != null && value !== report && h("details.message", h("summary", h("b", "Whole value")), code(value)),
    facts({ Process: end?.data.process ?? attempts.at(-1)?.data.process })];
}

function entryDetail(entry) {
  const { kind, data } = entry;
  if (kind === "tool" || kind === "record") {
    const given = Object.entries(entry.arguments ?? {}).map(([name, value]) => field(name, code(value)));
    return [data.name, facts({ Time: took(entry), Process: data.process }),
      given.length ? given : data.call && field("Call", code(data.call)),
      field(data.failure ? "Failure" : "Result", code(data.failure ?? data.value))];
  }
  if (kind === "step") {
    const { verdict } = data;
    return [`Step ${data.step}`,
      facts({ Decision: data.mode, Verdict: verdict && chip(verdict.action), Score: verdict && (score(verdict.score) || null) }),
      verdict ? field("The critic's reason", prose(verdict.reason || "None given.", ".text.reply")) : h("p.muted", "No critic judged this step.")];
  }
  return [kind, data.message ? prose(data.message) : code(kind === "question" || kind === "answer" ? data.text : data)];
}

/** A title, and then the content. */
async function detailOf(key, journal, source) {
  const [job, entry] = [[...journal.jobs.values()].find((one) => jobKey(one) === key), journal.entries.get(key)];
  if (job) return jobDetail(job, journal);
  if (!entry) return ["Not found", h("p.muted", "This run has no such entry.")];
  if (entry.kind === "call") return callDetail(await source.call(key), journal);
  return attempt(() => entryDetail(entry), [entry.kind, code(entry.data)]);
}
