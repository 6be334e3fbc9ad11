// The list of runs.

const STATUSES = ["waiting", "running", "queued", "interrupted", "completed", "incomplete", "failed", "cancelled"];
const runHref = (run) => href(["runs", run.run_id]);

function runsTable(runs) {
  return table(
    {
      "Task.wide": (run) => [
        set(link(runHref(run), h(".gist", oneLine(run.task) || run.run_id)), { "data-key": run.nonce }),
        h(".gist.muted", h("span.mono", run.run_id), run.outcome != null && ` → ${oneLine(run.outcome)}`),
        h(".muted.narrow", when(run.created), ` · ${[run.method, run.model].filter(Boolean).join(" · ")}`),
      ],
      Status: (run) => chip(run.status),
      "Method.minor": (run) => [h(".gist.short", run.method), h(".gist.short.muted", run.model)],
      "Calls.number.minor": (run) => count(run.usage.calls),
      "Tokens.number.minor": (run) => tokensOf(run.usage),
      "Cost.number.minor": (run) => (run.usage.calls && run.usage.cost != null ? money(run.usage.cost) : "–"),
      "Time.number.minor": (run) => (run.seconds ? duration(run.seconds) : "–"),
      "Started.number.minor": (run) => when(run.created),
    },
    runs,
    runHref,
  );
}

function runsView(visit) {
  const [selects, statuses, list] = [h(".controls"), h(".pills"), h("")];
  const { query } = visit;
  const narrow = (changes) => visit.change({ ...changes, before: null, before_nonce: null });
  const pill = (status, label, number) =>
    set(h(`button.pill${status === "waiting" ? ".attention" : ""}`, label, h("span", count(number))), {
      "aria-pressed": String((query.status || "") === status),
      "data-key": label,
      onclick: () => narrow({ status }),
    });
  const nothing = () =>
    Object.values(query).some(Boolean)
      ? empty("No run matches", "Change the search or the filters.")
      : empty(
          "No runs yet",
          sentence(
            `Start one ${board.read_only ? "" : "here, or "}with \`qitos orchestrate --task …\` in the folder where the board runs.`,
          ),
        );

  visit.poll(
    () => api(["runs"], query),
    (data) => {
      const methods = [...new Set([...Object.keys(data.methods), query.method])].filter(Boolean).sort();
      const last = data.runs.at(-1);
      redraw(selects, [methods, query], () => [
        choice(
          "Method",
          [["", "Any method"], ...methods.map((name) => [name, oneLine(name, 40)])],
          query.method,
          (method) => narrow({ method }),
        ),
        choice(
          "Kind",
          [
            ["", "Runs"],
            ["samples", "Evaluation samples"],
            ["all", "Runs and samples"],
          ],
          query.kind,
          (kind) => narrow({ kind }),
        ),
        !board.read_only && set(h("a.button.primary.tall", "New run"), { href: href(["new"]) }),
      ]);
      redraw(statuses, [data.statuses, query], () => [
        pill(
          "",
          "all",
          Object.values(data.statuses).reduce((a, b) => a + b, 0),
        ),
        STATUSES.map(
          (status) =>
            (data.statuses[status] > 0 || status === query.status) && pill(status, status, data.statuses[status] ?? 0),
        ),
      ]);
      redraw(list, [data, query], () =>
        h(
          "section.card",
          last ? runsTable(data.runs) : nothing(),
          h(
            "footer",
            h("span.muted", plural(data.total, "run")),
            query.before && button("Newest", () => narrow({})),
            data.more &&
              set(h("a.button", "Older"), {
                href: href(["runs"], { ...query, before: last.created, before_nonce: last.nonce }),
              }),
          ),
        ),
      );
    },
  );
  return h(
    ".stack",
    h(
      ".controls",
      searchBox("Search tasks, errors, ids and models", query.q, (q) => narrow({ q })),
      selects,
    ),
    statuses,
    list,
  );
}
