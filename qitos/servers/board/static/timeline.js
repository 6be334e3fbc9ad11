// A lane for each process. A job is a bar with its calls inside, after its time in the queue.

const QUEUE = "";
const TIME_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const MARKS = new Map(Object.entries({ step: "◆", retry: "↻", recovered: "⚑", warning: "!", question: "?" }));

const unprefixed = (name) => name.replace(/^[a-z_]+\./, "");
const PAUSE_ENDS = new Map(
  Object.entries({ driving: "resumed", answer: "reviewed", ended: "stopped", released: "stopped" }),
);

/** Maps a moment to the axis, which skips the times when the run only waited for a resume or a person. */
function clockOf(entries) {
  const calls = entries.filter((entry) => entry.kind === "call" || isOpenModelCall(entry));
  const isBusy = (from, to) =>
    calls.some((call) => call.data.started <= from && (call.kind === "open" || call.at > to));
  const asked = questionsOpen(entries);
  const endsPause = ({ kind }, n) => PAUSE_ENDS.has(kind) && (kind === "driving" || asked[n - 1] > 0);
  const pauses = entries.flatMap((entry, n) =>
    n && endsPause(entry, n) && !isBusy(entries[n - 1].at, entry.at)
      ? [[entries[n - 1].at, entry.at, PAUSE_ENDS.get(entry.kind)]]
      : [],
  );
  const clock = (at) =>
    pauses.reduce((own, [from, to]) => own - Math.max(0, Math.min(at, to) - from), at - entries[0].at);
  return Object.assign(clock, { pauses });
}

/** A job's stays in processes. It moves when its worker is lost, or after waiting for a person. */
function staysOf(job, inside, until) {
  const begun = job.attempts.map((entry) => ({ process: entry.data.process, from: entry.at, kind: entry.kind }));
  // A job on its parent's own thread, or in an evaluation, announces no start.
  const witness = job.end?.kind === "job" ? job.end : inside.find((entry) => entry.data.process);
  if (witness && !begun.some((stay) => stay.process === witness.data.process)) {
    begun.push({ process: witness.data.process, from: witness.data.started });
  }
  begun.sort((a, b) => a.from - b.from);
  let waiting = job.queued ?? begun[0]?.from ?? job.end.at;
  const last = job.end?.at ?? until;
  if (!begun.length) return [{ job, process: QUEUE, waiting, from: last, to: last, inside }];
  return begun.map((stay, n) => {
    const next = begun[n + 1]?.from;
    const own = inside.filter((entry) => (!n || entry.at >= stay.from) && !(entry.at >= next));
    const to = next ? Math.max(stay.from, own.at(-1)?.at ?? 0) : last;
    const made = {
      ...stay,
      job,
      waiting: Math.min(waiting, stay.from),
      to,
      lost: begun[n + 1]?.kind === "recovered",
      inside: own,
    };
    waiting = to;
    return made;
  });
}

/** Each lane's `rows`, in which no stays overlap. A driver's first row holds its own calls. */
function lanesOf(journal, entries, until) {
  const lanes = new Map();
  const lane = (name) => lanes.get(name) ?? lanes.set(name, { name, rows: [] }).get(name);
  const inside = new Map([...journal.jobs.values()].map((job) => [job, []]));
  let driver;
  for (const entry of entries) {
    const job = journal.owner(entry.path);
    if (entry.kind === "driving") {
      driver = lane(entry.data.process);
      driver.own ??= [];
    }
    (job ? inside.get(job) : driver?.own)?.push(entry);
  }
  const stays = [...inside].flatMap(([job, own]) =>
    attempt(
      () =>
        staysOf(
          job,
          own.filter((entry) => entry.kind !== "job"),
          until,
        ),
      [],
    ),
  );
  for (const stay of stays.sort((a, b) => a.waiting - b.waiting)) {
    const { rows } = lane(stay.process);
    const free = rows.find((row) => !row.at(-1).lost && row.at(-1).to <= stay.waiting);
    free ? free.push(stay) : rows.push([stay]);
  }
  const rank = (one) => (one.own ? 0 : one.name === QUEUE ? 2 : 1);
  return { lanes: [...lanes.values()].sort((a, b) => rank(a) - rank(b)), driver };
}

/** `now` is given only while the run does something. */
function timeline(journal, open, now, zoom) {
  const entries = [...journal.inOrder.filter(takesTime), ...open].sort((a, b) => a.at - b.at);
  if (!entries.length) return empty("Nothing has happened yet", "The run has not begun.");
  const until = Math.max(now ?? 0, entries.at(-1).at);
  const clock = clockOf(entries);
  const span = Math.max(clock(until), 0.001);
  const share = (seconds) => `${(100 * seconds) / span}%`;
  const placed = (element, from, to, attributes = {}) =>
    set(element, { style: { left: share(clock(from)), width: to && share(clock(to) - clock(from)) }, ...attributes });
  const opening = (key, title) => ({ "data-key": key, title, "aria-label": title });

  function drawEntry(entry, isDriver) {
    const { kind, data, key, at } = entry;
    if (kind === "call" || kind === "tool" || kind === "record") {
      const name = kind === "call" ? data.role : data.name;
      const classes = `${kind === "call" ? "call" : "tool"}${data.failure || data.truncated ? ".faulty" : ""}`;
      const title = `${name}, ${duration(at - data.started)}`;
      const label = h("span", unprefixed(name));
      return placed(h(`button.bar.${classes}`, label), data.started, at, opening(key, title));
    }
    if (kind === "open" || kind === "call_broke_off") {
      const [classes, note, to] = kind === "open" ? ["open", "under way", until] : ["faulty", "failed", at];
      return placed(
        h(`button.bar.${classes}`, h("span", unprefixed(data.name))),
        data.started,
        to,
        opening(key, `${data.name}, ${note}`),
      );
    }
    if (!MARKS.has(kind) || (kind === "step" && !data.verdict && !isDriver)) return null;
    const title =
      kind === "step"
        ? `Step ${data.step}: ${data.verdict?.reason ?? data.mode}`
        : `${kind}: ${data.message ?? data.label ?? data.text}`;
    const tone = kind === "step" && data.verdict?.action === "retry" ? ".again" : "";
    return placed(h(`button.mark.${kind}${tone}`, MARKS.get(kind)), at, null, opening(key, oneLine(title)));
  }

  function drawStay({ job, process, waiting, from, to, lost, inside }) {
    const state = lost ? "lost" : jobError(job) ? "failed" : job.end ? "done" : now ? "open" : "unfinished";
    const label = `${job.label}${lost ? ", worker lost" : ""}`;
    const queued = opening(jobKey(job), `${job.label}, queued for ${duration(from - waiting)}`);
    return [
      placed(h("button.queued", process === QUEUE && h("span", job.label)), waiting, from, {
        ...queued,
        tabindex: process && -1,
      }),
      process !== QUEUE &&
        placed(
          h(`button.job.${state}`, h("span", unprefixed(label))),
          from,
          to,
          opening(jobKey(job), `${label}, ${duration(to - from)}`),
        ),
      inside.map((entry) => attempt(() => drawEntry(entry))),
    ];
  }

  let labelledAt = -Infinity;
  function drawPause([from, to, why]) {
    const [label, hasRoom] = [
      `${why} after ${duration(to - from)}`,
      clock(from) - labelledAt > (span * 400) / innerWidth / zoom,
    ];
    if (hasRoom) labelledAt = clock(from);
    return placed(h(clock(from) > span / 2 ? "i.pause.late" : "i.pause", hasRoom && h("span", label)), from, null, {
      title: label,
    });
  }

  const { lanes, driver } = lanesOf(journal, entries, until);
  // An evaluation's samples do not say which call is open.
  const thinking = now && !open.length && [...journal.jobs.values()].every((job) => job.end);
  const drawLane = (lane) =>
    h(
      ".lane",
      h(
        ".name",
        h("b", lane.own ? "Orchestrator" : lane.name === QUEUE ? "Queue" : "Worker"),
        set(h("span", lane.name), { title: lane.name }),
      ),
      h(
        ".rows",
        lane.own &&
          h(
            ".row.own",
            lane.own.map((entry) => attempt(() => drawEntry(entry, true))),
            thinking && lane === driver && placed(h(".bar.open", h("span", "working")), entries.at(-1).at, until),
          ),
        lane.rows.map((row) => h(".row", row.map(drawStay))),
      ),
    );
  const marks = ticks(span, (innerWidth < 700 ? 4 : 9) * zoom, TIME_STEPS).filter(
    (one) => one < span * (1 - 0.05 / zoom),
  );
  const axis = h(
    ".lane.axis",
    h(".name"),
    h(
      ".rows",
      marks.map((seconds) =>
        set(h("span.tick", seconds ? duration(seconds) : "0"), { style: { left: share(seconds) } }),
      ),
    ),
  );
  const lines = h(
    ".lines",
    marks.map((seconds) => set(h("i"), { style: { left: share(seconds) } })),
    clock.pauses.map(drawPause),
  );
  return h(
    ".timeline.scrolls",
    set(h(".sheet", lines, axis, lanes.map(drawLane)), { style: { width: `${100 * zoom}%` } }),
  );
}

const legend = () =>
  h(
    ".legend",
    [
      ["call", "model call"],
      ["tool", "tool"],
      ["faulty", "failed"],
      ["queued", "queued"],
    ].map(([kind, name]) => h("span", h(`i.${kind}`), name)),
    [
      ["step", "step"],
      ["retry", "retry"],
      ["recovered", "recovery"],
    ].map(([kind, name]) => h("span", h(`b.${kind}`, MARKS.get(kind)), name)),
  );
