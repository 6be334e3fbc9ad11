// The pictures of methods that make several attempts and keep one.

const chosenChip = (isChosen) => isChosen && chip("chosen", "good");
const scoreOf = (round) => round.step?.data.verdict?.score;
/** Of equal ones, the latest. */
const lastBest = (items, rank) => items.reduce((best, one) => (rank(one) >= rank(best) ? one : best), items[0]);

/** A tool call as a method's state has it, or the version that a person put in its place. */
function actionView(action, observation, journal) {
  if (!journal.reviews.size) return code(action);
  const calls = journal.inOrder.filter((one) => one.kind === "tool" && one.data.call === action);
  const edits = calls.flatMap((one) => journal.reviewsWithin(one.path)).filter((one) => one.edited);
  const edit = edits.find((one) => observation?.includes(one.answer.data.text.slice(0, 100)));
  return edit ? reviewParts(edit) : code(action);
}

function selfRefinePicture({ rounds, isOver }) {
  const drafts = rounds
    .map((round) => ({ round, call: callOf(round, "self_refine.draft", "self_refine.refine") }))
    .filter((one) => one.call);
  const isChecked = rounds.some(checkOf);
  const best = isOver && (isChecked ? lastBest(drafts, (one) => scoreOf(one.round) ?? 0) : drafts.at(-1));
  const why = isChecked
    ? "has the check's highest score. Of equal ones, the latest is kept."
    : "is the last. A model's own scores only say when to stop.";
  return [
    best && decided(`Draft ${drafts.indexOf(best) + 1} ${why}`),
    drafts.map((draft, n) => {
      const { round, call } = draft;
      const [text, before] = [call.data.text, drafts[n - 1]?.call.data.text];
      return card(
        [
          opener(call.key, `Draft ${n + 1}`),
          chosenChip(draft === best),
          n > 0 && h("span.muted", text === before ? "Unchanged" : `Changes from draft ${n}`),
        ],
        h(
          ".beside",
          h("", n ? [diffView(before, text), folded("Without the changes marked", prose(text))] : prose(text)),
          h("", feedbackOf(round, "self_refine.feedback"), stepVerdict(round)),
        ),
      );
    }),
  ];
}

function reflexionPicture({ rounds, state, journal, isOver }) {
  const trials = rounds
    .map((round) => ({ round, job: round.jobs.find((job) => job.label.startsWith("trial")) }))
    .filter((one) => one.job)
    .map((one, n) => ({ ...one, result: jobValue(one.job), score: state?.trials?.[n]?.score ?? scoreOf(one.round) }));
  const ended = trials.filter((one) => one.job.end);
  const best = isOver && lastBest(ended, (one) => (one.score ?? 0) + (one.result?.answer != null) * 1e-9);
  const isTied = best && ended.some((one) => one !== best && (one.score ?? 0) === (best.score ?? 0));
  const step = ({ thought, actions }) =>
    h(
      "li",
      thought && prose(thought),
      actions.map((one) => [
        actionView(one.action, one.observation, journal),
        clipped(one.observation, "pre.text.code.observed"),
        one.problem && chip(one.problem, "bad"),
      ]),
    );
  return [
    best &&
      decided(
        `Trial ${trials.indexOf(best) + 1} has the highest score of ${plural(ended.length, "trial")}: ${rounded(best.score ?? 0)}.`,
        isTied && " Of equal ones, the latest that gave an answer is kept.",
      ),
    trials.map((trial) => {
      const { round, job, result } = trial;
      const steps = (result?.steps ?? []).filter((one) => one.thought || one.actions.length);
      const lesson = callOf(round, "reflexion.reflect");
      return [
        card(
          [
            opener(jobKey(job), job.label),
            chosenChip(trial === best),
            result && result.stop_reason !== "final" && chip(result.stop_reason.replaceAll("_", " "), "warn"),
          ],
          h(
            ".beside",
            h(
              "",
              steps.length > 0 && field("Steps", h("ol.steps", steps.map(step))),
              job.end
                ? field("Answer", prose(jobError(job) ?? result.answer ?? "None."))
                : h("p.muted", "No result yet."),
            ),
            h("", feedbackOf(round, "reflexion.evaluate"), stepVerdict(round)),
          ),
        ),
        lesson && h(".lesson", opener(lesson.key, "Lesson"), prose(lesson.data.text)),
      ];
    }),
  ];
}

/** Those of the latest round, each with what the final state says of it. */
function samplesOf({ rounds, state }) {
  const isSample = (job) => job.label.startsWith("sample");
  const round = rounds.findLast((one) => one.jobs.some(isSample));
  return [
    round,
    (round?.jobs ?? []).filter(isSample).map((job, n) => ({ job, n, ballot: job.end?.ballot, ...state?.samples?.[n] })),
  ];
}

function votePicture(given) {
  const [, samples] = samplesOf(given);
  const groups = [
    ...Map.groupBy(
      samples.filter((one) => one.ballot != null),
      (one) => one.ballot,
    ),
  ].sort(([, a], [, b]) => b.length - a.length);
  const [cast, others] = [
    groups.reduce((total, [, voters]) => total + voters.length, 0),
    samples.filter((one) => one.ballot == null),
  ];
  const votes = (voters) => `${voters.length} of ${plural(cast, "vote")}`;
  const winner = given.isOver && groups[0];
  const tiles = (some) =>
    h(
      ".tiles",
      some.map(({ job }) => jobTile(job, null, chosenChip(winner && job === winner[1][0].job))),
    );
  return [
    winner &&
      decided(
        `“${oneLine(winner[0], 80)}” has ${votes(winner[1])}.`,
        groups[1]?.[1].length === winner[1].length && " It is a tie, which the earliest sample wins.",
      ),
    groups.map(([ballot, voters]) =>
      card(
        [h("span.ballot", oneLine(ballot, 80)), h("span.score", meter(voters.length / cast), votes(voters))],
        tiles(voters),
      ),
    ),
    others.length > 0 && card("No vote", tiles(others)),
  ];
}

/** For a specialist, whose state is not stored. Each distinct answer was scored once, in order. */
function withScores(samples, round) {
  const marks = [
    ...round.jobs.filter((job) => /^(judge|verify)/.test(job.label)).map(jobValue),
    ...eventsOf(round, "record")
      .filter((one) => one.name === "verify")
      .map((one) => one.value),
  ];
  const sameness = ({ job }) =>
    jobValue(job)?.content != null && JSON.stringify([jobValue(job).content, jobValue(job).files]);
  const distinct = [...new Set(samples.map(sameness))].filter(Boolean);
  return distinct.length === marks.length
    ? samples.map((one) => ({ ...marks[distinct.indexOf(sameness(one))], ...one }))
    : samples;
}

function bestOfNPicture(given) {
  const [round, drawn] = samplesOf(given);
  const samples = given.state || !round ? drawn : withScores(drawn, round);
  const scored = samples.filter((one) => one.score != null).reverse();
  const winner = given.state ? samples[given.state.winner] : given.isOver && lastBest(scored, (one) => one.score);
  const why = () =>
    winner.score == null
      ? "is kept unscored, since no other sample has a different answer or a score."
      : `has the highest score, ${rounded(winner.score)}.${samples.some((one) => one !== winner && one.score === winner.score) ? " Of equal ones, the first is kept." : ""}`;
  const tile = (one) =>
    jobTile(
      one.job,
      [h(".verdict", score(one.score)), one.feedback && clipped(one.feedback, ".text.muted")],
      chosenChip(one === winner),
    );
  return [
    winner ? decided(`Sample ${winner.n + 1} ${why()}`) : lastWord(given, "The highest score."),
    round && card("Samples", h(".tiles", samples.map(tile))),
  ];
}
