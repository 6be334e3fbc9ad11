// One evaluation: its verdicts, scores, costs and errors, above its samples.

const MOST_PAIRS = 10;
const VOTING_CHIPS = {
  better: ["beats voting", "good"],
  worse: ["loses to voting", "bad"],
  unclear: ["no clear winner", "plain"],
  out_of_range: ["not comparable", "plain"],
};

const withInterval = (found) =>
  found?.tasks ? [h("b", percent(found.score)), h(".muted", `${percent(found.ci[0])} – ${percent(found.ci[1])}`)] : "–";
const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;
const finding = (mark, who, ...figures) => h(".finding", h("", mark), h("", h("p.text", who), h("p.muted", figures)));

function pairedVerdicts({ id, pairs, methods }) {
  const arms = new Map(armsOf({ methods }).map((arm) => [arm.name, arm]));
  const row = (pair) => {
    const sign = pair.difference < 0 ? -1 : 1; // The one that leads comes first.
    const [first, second] = (sign > 0 ? [pair.b, pair.a] : [pair.a, pair.b]).map((name) => armName(arms.get(name)));
    const [low, high] = pair.ci.map((end) => sign * end).sort((a, b) => a - b);
    const [ratio, of] = pair.cost_ratio ? [pair.cost_ratio, "cost"] : [pair.token_ratio, "tokens"];
    const [mark, verb] = pair.stands
      ? [chip("a winner", "good"), "is better than"]
      : pair.better
        ? [chip("may be chance", "warn"), "leads"]
        : [chip("no clear winner"), "cannot be told from"];
    return finding(
      mark,
      [h("b", first), ` ${verb} `, second],
      `${points(sign * pair.difference)} points (95% interval ${points(low)} to ${points(high)}) over ${plural(pair.tasks, "task")}`,
      ratio ? `, at ${rounded(ratio ** sign)} times the ${of}. ` : ". ",
      pair.a_wins + pair.b_wins > 0 &&
        set(
          link(
            href(["evaluations", id, "pair"], { a: pair.a, b: pair.b }),
            `They disagree on ${plural(pair.a_wins + pair.b_wins, "task")}`,
          ),
          { "data-key": `${pair.a} ${pair.b}` },
        ),
    );
  };
  const ranked = pairs.filter((pair) => pair.tasks).sort((a, b) => b.stands - a.stands);
  const how =
    pairs.length > 1
      ? `Task by task. A winner must hold allowing for all ${pairs.length} pairs`
      : "Task by task, which can show a winner where the intervals overlap";
  return (
    ranked.length > 0 &&
    card(
      ["Paired verdicts", h("span.muted", how)],
      ranked.slice(0, MOST_PAIRS).map(row),
      ranked.length > MOST_PAIRS &&
        folded(`${ranked.length - MOST_PAIRS} more pairs`, h(".body", ranked.slice(MOST_PAIRS).map(row))),
    )
  );
}

function votingVerdicts({ voting }) {
  const found = Object.values(voting?.methods ?? {});
  return (
    found.length > 0 &&
    card(
      "Against voting at the same cost",
      found.map((one) => finding(chip(...VOTING_CHIPS[one.verdict]), one.words)),
    )
  );
}

function armsTable(arms, narrow) {
  const ifAny = (cell) => (arm) => (arm.n ? cell(arm) : "–");
  const counted = (arm, outcome, words) =>
    arm[outcome] > 0 &&
    set(h("button.opener", `${count(arm[outcome])} ${words}`), {
      onclick: () => narrow({ method: arm.name, outcome }),
    });
  return table(
    {
      "Method.name": (arm) => [
        set(h("button.opener", armName(arm)), { onclick: () => narrow({ method: arm.name }) }),
        h(
          ".troubles",
          counted(arm, "errors", "failed"),
          counted(arm, "truncated", "truncated"),
          counted(arm, "out_of_budget", "out of budget"),
        ),
      ],
      "Score.number": withInterval,
      "Cost.number": ifAny((arm) => money(arm.per_sample.cost)),
      "Tokens.number.minor": ifAny((arm) => count(arm.per_sample.tokens)),
      "Time.number.minor": ifAny((arm) => duration(arm.per_sample.seconds)),
      "Samples.number.minor": (arm) => samplesDone(arm.n, arm.pending),
    },
    arms,
  );
}

/** A table with a column for each arm. `found(arm, name)` gives a cell's estimate. */
function breakdown(title, heading, names, arms, found) {
  const line = (name) =>
    h(
      "tr",
      h("td.name", name),
      arms.map((arm) => h("td.number", withInterval(found(arm, name)))),
      h("td.number.muted", count(Math.max(...arms.map((arm) => found(arm, name)?.tasks ?? 0)))),
    );
  const headings = [h("th", heading), arms.map((arm) => h("th.number.name", armName(arm))), h("th.number", "Tasks")];
  return card(title, h(".table.scrolls.tall", h("table", h("thead", h("tr", headings)), h("tbody", names.map(line)))));
}

function evaluationSummary(evaluation, narrow) {
  const { situation, errors, voting } = evaluation;
  const [arms, costs] = [armsOf(evaluation), costsOf(evaluation)];
  const scored = arms.filter((arm) => arm.n);
  const scoreNames = [...new Set(arms.flatMap((arm) => Object.keys(arm.scores)))];
  const unlisted = overArms(evaluation, (arm) => arm.errors) - errors.reduce((total, one) => total + one.count, 0);
  const isJudged = overArms(evaluation, (arm) => arm.scoring_usage.calls) > 0;
  return [
    h(".title", h("h1", evaluation.name), chip(situation.state)),
    facts({
      "Data set": evaluation.dataset,
      Scorer: evaluation.scorers.join(", "),
      Repeats: evaluation.repeats,
      Started: when(evaluation.created),
      Samples: samplesDone(
        overArms(evaluation, (arm) => arm.n),
        overArms(evaluation, (arm) => arm.pending),
      ),
      "Total cost": costs.total,
      "For the methods": isJudged ? costs.methods : null,
      "For the judge": isJudged ? costs.judge : null,
    }),
    situationBox(situation),
    evaluation.caveats.map((caveat) => h(".text.error", caveat)),
    h(
      ".pair.plotted",
      scored.length > 0 &&
        card(["Score against cost", h("span.muted", "With 95% intervals")], scoreAgainstCost(scored, voting)),
      card(["Methods", h("span.muted", "Cost, tokens and time are per sample")], armsTable(arms, narrow)),
    ),
    pairedVerdicts(evaluation),
    votingVerdicts(evaluation),
    scoreNames.length > 1 && breakdown("Each score", "Score", scoreNames, arms, (arm, name) => arm.scores[name]),
    Object.entries(arms[0]?.groups ?? {}).map(([column, values]) =>
      breakdown(`By ${column}`, column, Object.keys(values), arms, (arm, value) => arm.groups[column][value]),
    ),
    errors.length > 0 &&
      card(
        [
          "Errors by cause",
          unlisted > 0 && h("span.muted", `The commonest, without ${plural(unlisted, "more sample")}`),
        ],
        table(
          {
            "Samples.number": (one) => count(one.count),
            "Method.name": (one) => one.method,
            "Error.whole": (one) =>
              set(h("button.opener.plain", one.message), {
                onclick: () => narrow({ method: one.method, cause: one.cause }),
              }),
          },
          errors,
        ),
      ),
  ];
}

function evaluationView(visit, id) {
  const [summary, selects, list] = [h(".stack"), h(".controls"), h("")];
  const narrow = (changes) => visit.change({ ...changes, offset: null });
  const search = searchBox("Search tasks, answers, targets and errors", visit.query.q, (q) => narrow({ q }));
  const showOnly = (filter) => {
    search.value = "";
    visit.advance({ q: null, method: null, outcome: null, cause: null, offset: null, ...filter }, controls);
  };
  const controls = h(".controls", search, selects);
  visit.onQuery = () => {
    search.value = visit.query.q ?? "";
    visit.refresh();
  };
  const load = async () => {
    const [evaluation, found] = await Promise.all([
      api(["evaluations", id]),
      api(["evaluations", id, "samples"], visit.query),
    ]);
    return { evaluation, found };
  };
  visit.poll(load, ({ evaluation, found }) => {
    const [names, { query }] = [Object.keys(evaluation.methods), visit];
    redraw(summary, evaluation, () => evaluationSummary(evaluation, showOnly));
    redraw(selects, [names, query], () => [
      choice("Method", [["", "Any method"], ...names.map((name) => [name, name])], query.method, (method) =>
        narrow({ method }),
      ),
      choice("Outcome", [["", "Any outcome"], ...Object.entries(OUTCOMES)], query.outcome, (outcome) =>
        narrow({ outcome }),
      ),
      query.cause && button(`Only “${oneLine(query.cause, 30)}” ×`, () => narrow({ cause: null }), ".tall"),
    ]);
    redraw(list, [found, query], () => samplesTable(found, evaluation, pager(found, "sample", visit, controls)));
    return 5;
  });
  return h(".stack", summary, controls, list);
}
