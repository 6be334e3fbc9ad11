// A run's entries, and the jobs and steps that follow from their paths.
// Under a scope P, a tool call is P.n, a model call P.n.try, a job P.n.k.

const above = (path, levels) => path.split(".").slice(0, -levels).join(".");
const LEVELS = new Map(Object.entries({ call: 2, retry: 2, job: 2, tool: 1, record: 1, quorum: 1 }));

class Journal {
  entries = new Map();
  /** By path: `label`, `queued`, `attempts` (its started and recovered events), `model`, `end`. */
  jobs = new Map();

  add(entry) {
    if (this.entries.has(entry.key)) return;
    entry.scope = LEVELS.has(entry.kind) ? above(entry.path, LEVELS.get(entry.kind)) : entry.path;
    this.entries.set(entry.key, entry);
    attempt(() => this.#follow(entry));
  }

  #job(path) {
    if (!this.jobs.has(path)) this.jobs.set(path, { path, label: "job", attempts: [] });
    return this.jobs.get(path);
  }

  #follow(entry) {
    const { kind, data, path } = entry;
    if (kind === "submitted") {
      data.jobs.forEach(({ label }, n) => Object.assign(this.#job(entry.paths[n]), { label, queued: entry.at }));
    } else if (kind === "started" || kind === "recovered") {
      this.#job(path).attempts.push(entry);
    } else if (kind === "call") {
      const job = this.owner(entry.path);
      if (job) job.model = data.model;
    } else if (kind === "job") {
      Object.assign(this.#job(path), { label: data.label, end: entry });
    } else if (kind === "job_failed") {
      const job = this.#job(path);
      if (job.end?.kind !== "job") job.end = entry;
    }
  }

  /** The innermost job at or above a path. */
  owner(path) {
    for (; path; path = above(path, 1)) if (this.jobs.has(path)) return this.jobs.get(path);
    return null;
  }

  within(path) {
    return [...this.entries.values()].filter((entry) => `${entry.path}.`.startsWith(`${path}.`));
  }

  /** What a scope did, cut at its steps. The last one has no `step` while it is under way. */
  rounds(scope) {
    const rounds = [];
    for (const entry of this.entries.values()) {
      if (entry.scope !== scope || entry.kind === "job") continue;
      if (!rounds.length || rounds.at(-1).step) rounds.push({ entries: [], jobs: [] });
      const round = rounds.at(-1);
      round.entries.push(entry);
      if (entry.kind === "step") round.step = entry;
      if (entry.kind === "submitted") round.jobs.push(...entry.paths.map((path) => this.#job(path)));
    }
    return rounds;
  }
}

function totalUsage(entries) {
  const counts = ["calls", "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens"];
  const total = { ...Object.fromEntries(counts.map((name) => [name, 0])), cost: 0, estimated: false };
  for (const { data: { usage } } of entries.filter((entry) => entry.kind === "call" && !entry.data.inherited)) {
    for (const name of counts) total[name] += usage[name] ?? 0;
    total.cost = total.cost == null || usage.cost == null ? null : total.cost + usage.cost;
    total.estimated ||= usage.estimated;
  }
  return total;
}

const jobKey = (job) => `job:${job.path}`;
const jobValue = (job) => (job?.end?.kind === "job" ? job.end.data.value : undefined);
const jobError = (job) => (job?.end?.kind === "job_failed" ? job.end.data.error.message : undefined);

function jobReport(job) {
  const value = jobValue(job);
  return jobError(job) ?? value?.report ?? value?.content ?? value?.answer ?? value?.feedback ?? value;
}
