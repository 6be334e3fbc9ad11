// A run's entries, and the jobs and steps that follow from their paths.
// Under a scope P, a tool call is P.n, a model call P.n.try, a job P.n.k.

const above = (path, levels) => path.split(".").slice(0, -levels).join(".");
const pathOf = (key) => key.split("#")[0];
const isWithin = (path, outer) => !outer || `${path}.`.startsWith(`${outer}.`);
const LEVELS = new Map(Object.entries({ call: 2, retry: 2, job: 2, tool: 1, record: 1, quorum: 1 }));

class Journal {
  entries = new Map();
  /** By path: `label`, `queued`, `attempts` (its started and recovered events), `model`, `end`. */
  jobs = new Map();
  /** By the key of the answer: the entries of the `question` and of its `purpose`. */
  reviews = new Map();
  /** By the key that its result will have. */
  #begun = new Map();
  #inOrder;

  add(entry) {
    if (this.entries.has(entry.key)) return;
    entry.scope = LEVELS.has(entry.kind) ? above(entry.path, LEVELS.get(entry.kind)) : entry.path;
    this.entries.set(entry.key, entry);
    this.#inOrder = null;
    attempt(() => this.#follow(entry));
  }

  get inOrder() {
    return (this.#inOrder ??= [...this.entries.values()].sort((a, b) => a.at - b.at));
  }

  /** The run's own, without those of its specialists. */
  get steps() {
    return this.inOrder.filter((entry) => entry.kind === "step" && !entry.scope);
  }

  #job(path) {
    if (!this.jobs.has(path)) this.jobs.set(path, { path, label: "job", attempts: [] });
    return this.jobs.get(path);
  }

  #follow(entry) {
    const { kind, data, path } = entry;
    if (kind === "submitted" && entry.paths) {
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
    } else if (kind === "call_broke_off") {
      entry.scope = null;
    } else if (kind === "question") {
      this.reviews.set(data.key, { ...this.reviews.get(data.key), question: entry });
    } else if (kind === "question_purpose") {
      this.reviews.set(data.question, { ...this.reviews.get(data.question), purpose: entry });
    }
  }

  /** The open calls, in the shape of entries. One stays open until the journal says otherwise, so that none blinks. */
  openCalls(reported) {
    for (const data of reported.toSorted((a, b) => a.started - b.started))
      this.#begun.set(data.key, { kind: "open", key: data.key, path: pathOf(data.key), at: data.started, data });
    for (const [key, { path, at }] of this.#begun) {
      const job = this.owner(path);
      // A job outlasts a run that is stopped and at once resumed.
      const goesOn = job && reported.some((one) => one.key === key);
      const endsIt = (entry) =>
        (entry.kind === "ended" && !goesOn) ||
        (entry.kind === "call_broke_off" && entry.data.key === key) ||
        (job
          ? entry === job.end || job.attempts.includes(entry)
          : entry.kind === "driving" || entry.kind === "released");
      if (this.entries.has(key) || this.inOrder.some((entry) => entry.at > at && endsIt(entry)))
        this.#begun.delete(key);
    }
    return [...this.#begun.values()].sort((a, b) => a.at - b.at);
  }

  /** A review, with its `answer` once there is one, and `edited` if that approves another text. */
  review(key) {
    const [found, answer] = [this.reviews.get(key), this.entries.get(key)];
    return (
      found?.question && {
        ...found,
        answer,
        edited: answer?.data.approved && answer.data.text !== found.question.data.text,
      }
    );
  }

  reviewsWithin(path) {
    return [...this.reviews.keys()]
      .map((key) => this.review(key))
      .filter((one) => one && isWithin(one.question.path, path));
  }

  /** The jobs at and above a path, the outermost first. */
  owners(path) {
    const job = this.owner(path);
    return job ? [...this.owners(above(job.path, 1)), job] : [];
  }

  /** The innermost job at or above a path. */
  owner(path) {
    for (; path; path = above(path, 1)) if (this.jobs.has(path)) return this.jobs.get(path);
    return null;
  }

  within(path) {
    return [...this.entries.values()].filter((entry) => isWithin(entry.path, path));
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
  for (const {
    data: { usage },
  } of entries.filter((entry) => entry.kind === "call" && !entry.data.inherited)) {
    for (const name of counts) total[name] += usage[name] ?? 0;
    total.cost = total.cost == null || usage.cost == null ? null : total.cost + usage.cost;
    total.estimated ||= usage.estimated;
  }
  return total;
}

const isOpenModelCall = (entry) => entry.kind === "open" && entry.data.kind === "call";
const jobKey = (job) => `job:${job.path}`;
const jobValue = (job) => (job?.end?.kind === "job" ? job.end.data.value : undefined);
const jobError = (job) => (job?.end?.kind === "job_failed" ? job.end.data.error.message : undefined);

function jobReport(job) {
  const value = jobValue(job);
  return jobError(job) ?? value?.report ?? value?.content ?? value?.answer ?? value?.feedback ?? value;
}

/** The others come just before a driver says that it has the run. */
const takesTime = (entry) => entry.kind !== "standing" && entry.kind !== "resumed_by_person";

/** How many wait for an answer after each entry. */
function questionsOpen(entries) {
  let open = 0;
  return entries.map(({ kind }) => (open = Math.max(0, open + (kind === "question") - (kind === "answer"))));
}

/** The time with a driver, as a record's `seconds` and --time-budget count it, and the part of that in which it waited for a person. */
function timesOf(journal, now) {
  const entries = [...journal.inOrder.filter(takesTime), ...(now ? [{ at: now }] : [])];
  const questions = questionsOpen(entries);
  let [seconds, waited, hadDriver] = [0, 0, Boolean(now)];
  for (let n = entries.length - 1; n > 0; n--) {
    if (entries[n].kind !== "answer") hadDriver = entries[n].kind !== "driving";
    const gap = hadDriver ? Math.max(0, entries[n].at - entries[n - 1].at) : 0;
    seconds += gap;
    if (questions[n - 1]) waited += gap;
  }
  return { seconds, waited };
}
