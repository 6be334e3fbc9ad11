// An evaluation's samples: the list, the tasks on which two arms disagree, and one task's answers side by side.

const OUTCOMES = {
  passed: "passed",
  partial: "partly right",
  wrong: "wrong",
  errors: "error",
  truncated: "truncated",
  out_of_budget: "out of budget",
};
const outcomeChips = (row) => [
  chip(OUTCOMES[row.outcome], TONES.get(row.outcome)),
  row.out_of_budget && [" ", chip(OUTCOMES.out_of_budget, "warn")],
];
const taskHref = (id, row, arms) => href(["evaluations", id, "task"], { id: row.id, ...arms });
const taskLink = (target, row, key) => set(link(target, h(".gist", oneLine(row.input))), { "data-key": key });

function pager({ total, page }, noun, visit, top) {
  const offset = Number(visit.query.offset ?? 0);
  const turn = (label, to) => button(label, () => visit.advance({ offset: to }, top));
  return h(
    "footer",
    h("span.muted", plural(total, noun)),
    offset > 0 && turn("Previous", Math.max(0, offset - page)),
    offset + page < total && turn("Next", offset + page),
  );
}

function samplesTable(found, { id, repeats }, footer) {
  const open = (row) => taskHref(id, row);
  return h(
    "section.card",
    found.rows.length
      ? table(
          {
            "Task.wide": (row) => [
              taskLink(open(row), row, `${row.id} ${row.method} ${row.repeat}`),
              h(".gist.muted", `${row.id} · ${row.method}${repeats > 1 ? ` · repeat ${row.repeat + 1}` : ""}`),
            ],
            "Answer.minor": (row) => h(".gist.quarter", oneLine(row.error ?? row.extracted ?? row.answer)),
            "Target.minor": (row) => h(".gist.quarter", oneLine(row.target)),
            Outcome: outcomeChips,
            "Score.number.minor": (row) => rounded(row.score),
            "Tokens.number.minor": (row) => tokensOf(row.usage),
          },
          found.rows,
          open,
        )
      : empty("No sample matches", "Change the search or the filters."),
    footer,
  );
}

function pairView(visit, id) {
  const page = h(".stack");
  const said = (row) =>
    h(
      ".said",
      h(".text", oneLine(row.error ?? row.extracted ?? row.ending ?? "None.", 300)),
      h("", outcomeChips(row), row.outcome === "partial" && ` ${rounded(row.score)}`),
    );
  const task = ({ a: ours, b: theirs }) =>
    h(
      ".disagreement",
      h(
        "",
        taskLink(taskHref(id, ours[0], { a: ours[0].method, b: theirs[0].method }), ours[0], ours[0].id),
        h(".gist.muted", ours[0].id),
      ),
      h("", h("span.label.narrow", "Target"), h(".text", oneLine(ours[0].target))),
      h("", ours.map(said)),
      h("", theirs.map(said)),
    );
  visit.onQuery = () => visit.refresh();
  visit.poll(
    () => api(["evaluations", id, "pair"], visit.query),
    (found) => {
      const { a, b } = visit.query;
      redraw(page, [found, visit.query], () => [
        h(".title", h("h1", link(href(["evaluations", id]), found.name), " / disagreements")),
        h("p.muted", "The tasks on which their scores differ, with what the scorer took for each answer."),
        h(
          "section.card",
          h(".disagreement.headings", h("h4.minor", "Task"), h("h4.minor", "Target"), h("b", a), h("b", b)),
          found.rows.map(task),
          pager(found, "task", visit, page),
        ),
      ]);
      return 5;
    },
  );
  return page;
}

function taskView(visit, id) {
  const page = h(".stack");
  const { id: taskId, a, b } = visit.query;
  visit.poll(
    () => api(["evaluations", id, "task"], { id: taskId }),
    (task) => {
      const repeated = task.samples.some((row) => row.repeat);
      const sample = (row) =>
        card(
          [
            row.method,
            repeated && h("span.muted", `repeat ${row.repeat + 1}`),
            outcomeChips(row),
            score(row.score),
            h("span.muted.minor", `${tokensOf(row.usage)} tokens`),
            set(h("a.button", "Open the run"), { href: runHref(row) }),
          ],
          h(
            ".beside.even",
            field(
              "Taken as the answer",
              clipped(
                row.extracted ?? (row.unanswered || row.answer == null ? "Nothing." : "All of it."),
                ".text.reply",
              ),
            ),
            field("Target", clipped(task.target ?? "None.", ".text.reply")),
          ),
          row.error && field("Error", prose(row.error, ".text.error")),
          row.feedback && field("The scorer", clipped(row.feedback, "pre.text.code")),
          row.answer != null && field("Answer", prose(row.answer)),
        );
      const compared = task.samples
        .filter((row) => row.method === a || row.method === b)
        .sort((x, y) => x.repeat - y.repeat || (x.method === b) - (y.method === b));
      redraw(page, task, () => [
        h(".title", h("h1", link(href(["evaluations", id]), task.name), ` / ${taskId}`)),
        card("Task", prose(task.input)),
        h(".answers", [...new Set([...compared, ...task.samples])].map(sample)),
      ]);
      return 30;
    },
  );
  return page;
}
