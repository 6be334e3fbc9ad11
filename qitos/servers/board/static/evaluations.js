// The list of evaluations.

const armsOf = (evaluation) =>
  Object.entries(evaluation.methods).map(([name, arm], n) => ({ ...arm, name, hue: `hue${n % 8}` }));
const armName = (arm) => h("span.arm", h(`i.${arm.hue}`), h("span", arm.name));
const overArms = (evaluation, of) => armsOf(evaluation).reduce((total, arm) => total + of(arm), 0);
const samplesDone = (done, pending) => count(done) + (pending ? ` of ${count(done + pending)}` : "");

/** In words, what was paid for the methods, with a shared call counted once, for the judge, and in all. */
function costsOf(evaluation) {
  const methods = armsOf(evaluation).map(
    ({ usage, shared_usage: shared }) => usage.cost && Math.max(0, usage.cost - shared.cost),
  );
  const judge = armsOf(evaluation).map((arm) => arm.scoring_usage.cost);
  const sum = (costs) => {
    const known = costs.reduce((total, cost) => total + cost, 0);
    return !costs.includes(null) ? money(known) : known ? `over ${money(known)}` : money(null);
  };
  return { methods: sum(methods), judge: sum(judge), total: sum([...methods, ...judge]) };
}

function evaluationsView(visit) {
  const list = h("");
  const open = (one) => href(["evaluations", one.id]);
  const scores = (one) =>
    h(
      ".scores",
      armsOf(one).map((arm) => [armName(arm), h("span.score", arm.n ? [meter(arm.score), percent(arm.score)] : "–")]),
    );
  visit.poll(
    () => api(["evaluations"]),
    ({ evaluations }) => {
      redraw(list, evaluations, () =>
        h(
          "section.card",
          evaluations.length
            ? table(
                {
                  "Evaluation.wide": (one) => [
                    set(link(open(one), h(".gist", one.name)), { "data-key": one.id }),
                    h(one.error ? ".text.error" : ".gist.muted", one.error ?? `${one.dataset} · ${one.scorer}`),
                    !one.error && h(".narrow", scores(one)),
                  ],
                  Status: (one) => !one.error && chip(one.situation.state),
                  "Scores.minor": (one) => !one.error && scores(one),
                  "Samples.number.minor": (one) =>
                    !one.error &&
                    samplesDone(
                      overArms(one, (arm) => arm.n),
                      overArms(one, (arm) => arm.pending),
                    ),
                  "Cost.number.minor": (one) => !one.error && costsOf(one).total,
                  "Started.number.minor": (one) => !one.error && when(one.created),
                },
                evaluations,
                open,
              )
            : empty("No evaluations yet", sentence("Start one with `qitos eval` in the folder where the board runs.")),
        ),
      );
      return 5;
    },
  );
  return list;
}
