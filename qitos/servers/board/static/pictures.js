// A picture for each method. They are drawn from the journal, so they grow while a run goes on,
// and a method that serves as a specialist gets one too.

const eventsOf = (round, kind) => round.entries.filter((entry) => entry.kind === kind).map((entry) => entry.data);
const callOf = (round, ...roles) =>
  round.entries.findLast((entry) => entry.kind === "call" && roles.includes(entry.data.role));
const stepVerdict = (round) => verdictOf(round.step?.data.verdict);

const checkOf = (round) =>
  eventsOf(round, "record").findLast((one) => one.name === "verify")?.value ??
  jobValue(round.jobs.findLast((job) => job.label === "verify"));
const decided = (...words) => h(".decided", h("b", "What decided"), h("span", words));

/** What the user's check said in this round, or else the model that judges. */
function feedbackOf(round, role) {
  const check = checkOf(round);
  const feedback = (check ?? callOf(round, role)?.data.judgement)?.feedback;
  return feedback && field(check ? "The check" : "Feedback", prose(feedback));
}

function jobTile(job, before, aside) {
  const failed = jobError(job) || jobValue(job)?.succeeded === false;
  return h(
    ".tile",
    h("header", opener(jobKey(job), job.label), aside, failed && chip("failed"), !job.end && chip("no result")),
    before,
    job.end && clipped(jobReport(job)),
  );
}

/** For a method that chooses nothing: its critic's last word. */
function lastWord({ rounds, isOver }, how) {
  const verdict = rounds.findLast((round) => round.step)?.step.data.verdict;
  return isOver && verdict?.action === "stop" && decided(how, " ", verdict.reason);
}

function magenticPicture({ rounds, isOver }) {
  const plans = [];
  for (const round of rounds) {
    for (const plan of eventsOf(round, "plan")) plans.push({ ...plan, rounds: [] });
    const ledger = eventsOf(round, "ledger").at(-1);
    if (ledger) plans.at(-1).rounds.push({ ...round, ledger, number: rounds.indexOf(round) + 1 });
  }
  const progress = ({ ledger, number, ...round }) =>
    h(
      ".round",
      h(
        "header",
        opener(callOf(round, "magentic.progress")?.key, `Round ${number}`),
        ledger.is_request_satisfied
          ? chip("satisfied", "good")
          : ledger.is_progress_being_made
            ? chip("progress", "accent")
            : chip("no progress", "warn"),
        ledger.is_in_loop && chip("in a loop", "bad"),
      ),
      prose(ledger.reasoning),
      ledger.new_facts.length > 0 && field("New facts", bullets("ul", ledger.new_facts)),
      h(
        ".tiles",
        ledger.assignments.map(({ specialist, instruction }, n) => {
          const asked = prose(instruction, ".text.muted");
          return round.jobs[n]
            ? jobTile(round.jobs[n], asked)
            : h(".tile", h("header", h("b", specialist), chip("not sent")), asked);
        }),
      ),
      feedbackOf(round),
      stepVerdict(round),
    );
  const ending = lastWord({ rounds, isOver }, "The last round's progress ledger.");
  return [
    ending,
    plans.map((plan, n) =>
      card(
        [`Plan ${n + 1}`, n > 0 && chip("replan", "warn")],
        h(
          ".ledgers",
          h(
            "",
            h("h3", "Task ledger"),
            field("Facts", bullets("ul", plan.facts)),
            field("Plan", bullets("ol", plan.steps)),
          ),
          h("", h("h3", "Progress ledger"), plan.rounds.map(progress)),
        ),
      ),
    ),
  ];
}

function moaPicture({ rounds, isOver }) {
  const passes = [[]];
  for (const round of rounds) {
    const aggregate = callOf(round, "moa.aggregate");
    const layers = passes.at(-1);
    const layer = (title, ...tiles) => layers.push(h(".layer", h("h3", title), h(".tiles", tiles)));
    if (aggregate) {
      layer(
        "Aggregator",
        h(
          ".tile.final",
          h("header", opener(aggregate.key, "synthesis"), h("span.muted", aggregate.data.model)),
          prose(aggregate.data.text),
          feedbackOf(round, "moa.judge"),
          stepVerdict(round),
        ),
      );
      passes.push([]);
    } else if (round.jobs.length) {
      layer(
        `Layer ${layers.length + 1}`,
        round.jobs.map((job) => jobTile(job, null, job.model && h("span.muted", job.model))),
      );
    }
  }
  return [
    lastWord({ rounds, isOver }, "No proposal wins: the aggregator wrote the answer from the last layer."),
    passes.filter((layers) => layers.length).map((layers, n) => card(`Round ${n + 1}`, layers)),
  ];
}

/** By a role that gives the method away: its name, the levels up to its scope, and its picture. */
const PICTURES = new Map(
  Object.entries({
    "magentic.facts": ["Magentic-One", 2, magenticPicture],
    "self_refine.draft": ["Self-Refine", 2, selfRefinePicture],
    "moa.propose": ["Mixture-of-Agents", 4, moaPicture],
    "lats.expand": ["LATS", 4, latsPicture],
    "reflexion.act": ["Reflexion", 4, reflexionPicture],
    "vote.sample": ["Vote", 4, votePicture],
    "best_of_n.sample": ["Best of n", 4, bestOfNPicture],
  }),
);

function methodsIn(journal) {
  const found = new Map();
  for (const { kind, path, data } of journal.entries.values()) {
    const [name, levels, draw] = (kind === "call" && PICTURES.get(data.role)) || [];
    if (!draw) continue;
    const scope = above(path, levels);
    // A rollout expands steps too, but it is a part of the search above it.
    const isPart = [...found.values()].some(
      (one) => one.draw === latsPicture && draw === latsPicture && (!one.scope || scope.startsWith(`${one.scope}.`)),
    );
    if (!found.has(scope) && !isPart) found.set(scope, { name, scope, draw });
  }
  return [...found.values()].sort((a, b) => a.scope.localeCompare(b.scope, "en", { numeric: true }));
}

/** `offer(key, detail)` makes something other than an entry open in the panel. */
function pictures(journal, record, offer) {
  const drawn = methodsIn(journal).map(({ name, scope, draw }) =>
    attempt(() => {
      const isOver = scope ? jobValue(journal.owner(scope)) !== undefined : record.has_result;
      const own = {
        journal,
        isOver,
        state: scope ? null : record.state,
        offer: (key, detail) => offer(`${scope}/${key}`, detail),
      };
      const parts = present(draw({ ...own, rounds: journal.rounds(scope) }));
      return (
        parts.length > 0 && [
          scope && h("h2", `${name}, within ${journal.owner(scope)?.label ?? "the run"} (${scope})`),
          parts,
        ]
      );
    }),
  );
  if (present(drawn).length) return drawn;
  const { steps } = journal;
  if (!steps.length) return empty("No step has finished", "The timeline shows what has happened so far.");
  return card(
    "Steps",
    steps.map(({ key, data }) =>
      h(".round", h("header", opener(key, `Step ${data.step}`), chip(data.mode)), verdictOf(data.verdict)),
    ),
  );
}
