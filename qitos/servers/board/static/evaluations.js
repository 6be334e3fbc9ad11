// Evaluations: the list, score against cost, the samples, and one task's answers.

const OUTCOMES = { passed: "passed", wrong: "wrong", errors: "error", truncated: "truncated" };
const outcomeChip = (row) => chip(OUTCOMES[row.outcome], TONES.get(row.outcome));
const armsOf = (evaluation) =>
  Object.entries(evaluation.methods).map(([name, arm], n) => ({ ...arm, name, hue: `hue${n % 8}` }));
const armName = (arm) => h("span.arm", h(`i.${arm.hue}`), arm.name);

function evaluationsView(visit) {
  const list = h("");
  const open = (one) => href(["evaluations", one.id]);
  const scores = (one) => h(".scores", armsOf(one).map((arm) => [armName(arm), h("span.score", meter(arm.score), arm.n ? percent(arm.score) : "–")]));
  const sum = (one, name) => armsOf(one).reduce((total, arm) => total + arm[name], 0);
  visit.poll(() => api(["evaluations"]), ({ evaluations }) => {
    redraw(list, evaluations, () => h("section.card", evaluations.length
      ? table({
        "Evaluation.wide": (one) => [link(open(one), h(".gist", one.name)), h(one.error ? ".text.error" : ".gist.muted", one.error ?? `${one.dataset} · ${one.scorer}`)],
        Scores: (one) => !one.error && scores(one),
        "Samples.number.minor": (one) => !one.error && count(sum(one, "n")) + (sum(one, "pending") ? ` of ${count(sum(one, "n") + sum(one, "pending"))}` : ""),
        "Started.number.minor": (one) => !one.error && when(one.created),
      }, evaluations, open)
      : empty("No evaluations yet", "Start one with ", h("code", "qitos eval"), " in the folder where the board runs.")));
    return 5;
  });
  return list;
}

function scoreAgainstCost(arms) {
  const priced = arms.every((arm) => arm.per_sample.cost != null) && arms.some((arm) => arm.per_sample.cost);
  const spent = (arm) => arm.per_sample[priced ? "cost" : "tokens"];
  const [width, height, left, top, bottom] = [Math.min(560, innerWidth - 60), 300, 46, 12, 44];
  const most = Math.max(...arms.map(spent)) * 1.15 || 1;
  const x = (value) => left + ((width - left - 16) * value) / most;
  const y = (share) => top + (height - top - bottom) * (1 - share);
  const labelled = [];
  const point = (arm) => {
    const [cx, cy] = [x(spent(arm)), y(arm.score)];
    const side = cx > width * 0.7 ? -1 : 1;
    let line = cy + 4;
    while (labelled.some(([a, b]) => Math.abs(a - cx) < 110 && Math.abs(b - line) < 14)) line += 14;
    labelled.push([cx, line]);
    const crowd = arms.filter((one) => Math.abs(x(spent(one)) - cx) < 40 && Math.abs(y(one.score) - cy) < 20);
    const edge = side * Math.max(...crowd.map((one) => side * x(spent(one))));
    return svg(`g.point.${arm.hue}`, {},
      svg("title", {}, `${arm.name}: ${percent(arm.score)}`),
      svg("path", { d: `M${cx} ${y(arm.ci[0])}V${y(arm.ci[1])}m-4 0h8M${cx - 4} ${y(arm.ci[0])}h8` }),
      svg("circle", { cx, cy, r: 6 }),
      svg("text", { x: edge + 11 * side, y: line, "text-anchor": side > 0 ? "start" : "end" }, oneLine(arm.name, 24)));
  };
  return svg("svg.plot", { viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": "Score against cost" },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      svg("path.rule", { d: `M${left} ${y(share)}H${width}` }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, `${share * 100}%`)]),
    ticks(most, width / 100).map((value) => svg("text", { x: x(value), y: y(0) + 18, "text-anchor": "middle" }, money(value))),
    svg("text", { x: (width + left) / 2, y: height - 4, "text-anchor": "middle" }, priced ? "Cost per sample" : "Tokens per sample (no prices are set)"),
    arms.map(point));
}

function evaluationSummary(evaluation, choose) {
  const arms = armsOf(evaluation);
  const scored = arms.filter((arm) => arm.n);
  return [
    h(".title", h("h1", evaluation.name), arms.some((arm) => arm.pending) && chip("unfinished", "warn")),
    facts({ "Data set": evaluation.dataset, Scorer: evaluation.scorer, Repeats: evaluation.repeats, Started: when(evaluation.created) }),
    evaluation.caveats.map((caveat) => h(".text.error", caveat)),
    h(".pair.plotted",
      scored.length > 0 && card(["Score against cost", h("span.muted", "With 95% intervals")], scoreAgainstCost(scored)),
      card(["Methods", h("span.muted", "Tokens, cost and time are per sample")], table({
        Method: (arm) => set(h("button.opener", armName(arm)), { onclick: () => choose(arm.name) }),
        "Score.number": (arm) => (arm.n ? [h("b", percent(arm.score)), h(".muted", `${percent(arm.ci[0])} – ${percent(arm.ci[1])}`)] : "–"),
        "Samples.number.minor": (arm) => count(arm.n) + (arm.pending ? ` of ${count(arm.n + arm.pending)}` : ""),
        "Errors.number.minor": (arm) => [count(arm.errors), arm.truncated > 0 && h(".muted", `${count(arm.truncated)} truncated`)],
        "Tokens.number": (arm) => count(arm.per_sample.tokens),
        "Cost.number": (arm) => money(arm.per_sample.cost),
        "Time.number.minor": (arm) => duration(arm.per_sample.seconds),
      }, arms))),
  ];
}

function evaluationView(visit, id) {
  const [summary, selects, list] = [h(""), h(".controls"), h("")];
  const { query } = visit;
  const narrow = (changes) => visit.change({ ...changes, offset: null });
  const open = (row) => href(["evaluations", id, "task"], { id: row.id });
  const load = async () => {
    const [evaluation, found] = await Promise.all([api(["evaluations", id]), api(["evaluations", id, "samples"], query)]);
    return { evaluation, ...found };
  };
  visit.poll(load, ({ evaluation, samples, total, page }) => {
    const [offset, names] = [Number(query.offset ?? 0), Object.keys(evaluation.methods)];
    redraw(summary, evaluation, () => evaluationSummary(evaluation, (method) => narrow({ method })));
    redraw(selects, [names, query], () => [
      choice("Method", [["", "Any method"], ...names.map((name) => [name, oneLine(name, 40)])], query.method, (method) => narrow({ method })),
      choice("Outcome", [["", "Any outcome"], ...Object.entries(OUTCOMES)], query.outcome, (outcome) => narrow({ outcome })),
    ]);
    redraw(list, [samples, total, query], () => h("section.card",
      samples.length ? table({
        "Task.wide": (row) => [link(open(row), h(".gist", oneLine(row.input))), h(".gist.muted", `${row.id} · ${row.method}${evaluation.repeats > 1 ? ` · repeat ${row.repeat + 1}` : ""}`)],
        "Answer.minor": (row) => h(".gist.quarter", oneLine(row.answer ?? row.error)),
        "Target.minor": (row) => h(".gist.quarter", oneLine(row.target)),
        Outcome: outcomeChip,
        "Score.number.minor": (row) => rounded(row.score),
        "Tokens.number.minor": (row) => tokensOf(row.usage),
      }, samples, open) : empty("No sample matches", "Change the search or the filters."),
      h("footer", h("span.muted", plural(total, "sample")),
        offset > 0 && button("Previous", () => visit.change({ offset: Math.max(0, offset - page) })),
        offset + page < total && button("Next", () => visit.change({ offset: offset + page })))));
    return 5;
  });
  return h(".stack", summary, h(".controls", searchBox("Search tasks, answers and targets", query.q, (q) => narrow({ q })), selects), list);
}

function taskView(visit, id) {
  const page = h(".stack");
  visit.poll(() => api(["evaluations", id, "task"], { id: visit.query.id }), (task) => {
    const repeated = task.samples.some((row) => row.repeat);
    const sample = (row) => card(
      [row.method, repeated && h("span.muted", `repeat ${row.repeat + 1}`), outcomeChip(row), score(row.score),
        h("span.muted.minor", `${tokensOf(row.usage)} tokens`), set(h("a.button", "Open the run"), { href: runHref(row) })],
      h(".beside.even", field("Answer", prose(row.answer ?? "None.", ".text.reply")), field("Target", prose(task.target ?? "None.", ".text.reply"))),
      row.extracted && field("Taken as the answer", code(row.extracted)),
      row.feedback && field("The scorer", code(row.feedback)),
      row.error && field("Error", prose(row.error, ".text.error")));
    redraw(page, task, () => [
      h(".title", h("h1", link(href(["evaluations", id]), task.name), ` / ${visit.query.id}`)),
      card(null, field("Task", prose(task.input))),
      task.samples.map(sample),
    ]);
    return 30;
  });
  return page;
}
