// The list of evaluations.

const armsOf = (evaluation) =>
  Object.entries(evaluation.methods).map(([name, arm], n) => ({ ...arm, name, hue: `hue${n % 8}` }));
const armName = (arm) => h("span.arm", h(`i.${arm.hue}`), h("span", arm.name));
const overArms = (evaluation, of) => armsOf(evaluation).reduce((total, arm) => total + of(arm), 0);
const samplesDone = (done, pending) => count(done) + (pending ? ` of ${count(done + pending)}` : "");

/** What was paid for the methods, which count a shared call once, and for the judge. Null where a call has no price. */
function costsOf(evaluation) {
  const sum = (kind) => (armsOf(evaluation).some((arm) => arm[kind].cost == null) ? null : overArms(evaluation, (arm) => arm[kind].cost));
  const [all, shared, judge] = ["usage", "shared_usage", "scoring_usage"].map(sum);
  const methods = all == null ? null : Math.max(0, all - shared);
  return { methods, judge, total: methods == null || judge == null ? null : methods + judge };
}

function evaluationsView(visit) {
  const list = h("");
  const open = (one) => href(["evaluations", one.id]);
  const scores = (one) => h(".scores", armsOf(one).map((arm) => [armName(arm), h("span.score", arm.n ? [meter(arm.score), percent(arm.score)] : "–")]));
  visit.poll(() => api(["evaluations"]), ({ evaluations }) => {
    redraw(list, evaluations, () => h("section.card", evaluations.length
      ? table({
        "Evaluation.wide": (one) => [set(link(open(one), h(".gist", one.name)), { "data-key": one.id }),
          h(one.error ? ".text.error" : ".gist.muted", one.error ?? `${one.dataset} · ${one.scorer}`), !one.error && h(".narrow", scores(one))],
        Status: (one) => !one.error && chip(one.situation.state),
        "Scores.minor": (one) => !one.error && scores(one),
        "Samples.number.minor": (one) => !one.error && samplesDone(overArms(one, (arm) => arm.n), overArms(one, (arm) => arm.pending)),
        "Cost.number.minor": (one) => !one.error && money(costsOf(one).total),
        "Started.number.minor": (one) => !one.error && when(one.created),
      }, evaluations, open)
      : empty("No evaluations yet", sentence("Start one with `qitos eval` in the folder where the board runs."))));
    return 5;
  });
  return list;
}
