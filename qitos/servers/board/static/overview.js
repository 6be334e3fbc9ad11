// The top of a run's page: where it stands, its figures, its task and its answer.

const ACTION_LABELS = { resume: "Resume", "follow-up": "Follow up", fork: "Fork" };
const runLink = (id) => (INLINED ? id : link(runHref({ run_id: id }), id));

function runTitle({ record, situation, actions }, stop) {
  const id = record.run_id;
  const first = actions.find((name) => name === "resume" || name === "follow-up");
  return [
    h("h1", id),
    chip(situation.state),
    !INLINED &&
      h(
        ".controls",
        actions.includes("stop") && button("Stop", stop),
        Object.entries(ACTION_LABELS).map(
          ([name, label]) =>
            actions.includes(name) && opener(`do:${name}`, label, `button.button${name === first ? ".primary" : ""}`),
        ),
        set(h("a.button", "Export"), { href: apiUrl(["runs", id, "export"]), download: "" }),
      ),
  ];
}

function runSituation({ record, situation, journal }) {
  const verdict = journal.steps.at(-1)?.data.verdict;
  const said = record.status === "incomplete" && record.stop_reason === "critic_stop" && verdict?.reason;
  return situationBox(situation, said && h("p.text", h("b", "The critic: "), oneLine(said, 1000)));
}

function runFacts({ record, journal, now }) {
  const { spec, usage } = record;
  const { seconds, waited } = journal.entries.size ? timesOf(journal, now) : record;
  return facts({
    Method: spec.method,
    Model: spec.model?.model,
    Started: when(record.created),
    Time: duration(seconds),
    "Waiting for a person": waited > 0 ? `${duration(waited)} of that` : null,
    Calls: count(usage.calls),
    ...usageFacts(usage),
    "Forked from": spec.fork && [runLink(spec.fork.run_id), ` at step ${spec.fork.step}`],
    Follows: spec.follows?.length ? runLink(spec.follows.at(-1)) : null,
    Tags:
      Object.entries(spec.tags ?? {})
        .map((pair) => pair.join("="))
        .join(", ") || null,
  });
}

function taskCard({ conversation, task, fork }) {
  const turn = ({ role, text }) =>
    field(role === "user" ? "Task" : role === "assistant" ? "Answer" : role, clipped(text));
  return card(
    "Task",
    conversation?.length > 0 && folded("The conversation so far", h(".body", conversation.map(turn))),
    clipped(task),
    fork?.instruction && field(`Added from step ${fork.step}`, clipped(fork.instruction)),
  );
}

function answerCard({ answer, rendered, status }) {
  const text = asText(answer);
  const plain = typeof answer === "string" ? prose(text) : code(text);
  const shown = h(".answer", rendered ? markdown(rendered) : plain);
  const toggle =
    rendered &&
    button("Source", () => {
      const toSource = !plain.isConnected;
      fill(shown, toSource ? plain : markdown(rendered));
      fill(toggle, toSource ? "Rendered" : "Source");
    });
  return card(
    [status === "completed" ? "Answer" : "Best answer so far", h(".controls", toggle, copyButton(text))],
    shown,
  );
}
