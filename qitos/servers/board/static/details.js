// What the panel says of one call, tool, job or step.

const usageFacts = (usage) => ({
  "Tokens in": (usage.estimated ? "~" : "") + count(usage.input_tokens),
  Cached: usage.cached_tokens ? count(usage.cached_tokens) : null,
  "Written to cache": usage.cache_write_tokens ? count(usage.cache_write_tokens) : null,
  "Tokens out": (usage.estimated ? "~" : "") + count(usage.output_tokens),
  Reasoning: usage.reasoning_tokens ? count(usage.reasoning_tokens) : null,
  Cost: money(usage.cost),
});

const retriesAt = (path, journal) => journal.inOrder.filter((one) => one.kind === "retry" && one.path === path);

function retriesField(entry, journal) {
  const retries = retriesAt(entry.path, journal);
  return (
    retries.length > 0 &&
    field(
      "Retries",
      bullets(
        "ol",
        retries.map((one) => one.data.message),
      ),
    )
  );
}

function callParts(entry, journal) {
  const { data } = entry;
  const message = ({ role, content, tool_calls }, n) => {
    const turn = h(
      "details.message",
      h("summary", h("b", role), h("span", oneLine(content, 120))),
      content && prose(content),
      tool_calls && code(tool_calls),
    );
    turn.open = n === data.messages.length - 1 || asText(content ?? "").length < 500;
    return turn;
  };
  return [
    facts({ Model: data.model, Time: data.inherited ? null : took(entry), ...usageFacts(data.usage) }),
    data.inherited && h("p.muted", "The run that this one was forked from paid for this call."),
    retriesField(entry, journal),
    field(
      ["Reply ", data.truncated && chip("truncated")],
      prose(data.text, ".text.reply"),
      data.tool_calls?.length > 0 && code(data.tool_calls),
    ),
    field("Prompt", data.messages.map(message)),
    facts({ Process: data.process, Request: data.request_id }),
  ];
}

function jobDetail(job, journal) {
  const { end, attempts, queued } = job;
  const usage = totalUsage(journal.within(job.path));
  const began = attempts[0]?.at ?? end?.data.started;
  const [value, report] = [jobValue(job), jobReport(job)];
  return [
    job.label,
    facts({
      Queued: began && queued ? duration(began - queued) : null,
      Time: end?.kind === "job" ? took(end) : null,
      Recoveries: attempts.filter((one) => one.kind === "recovered").length || null,
      Calls: usage.calls,
      ...usageFacts(usage),
    }),
    end ? field(jobError(job) ? "Error" : "Result", prose(report, ".text.reply")) : h("p.muted", "It has no result."),
    end?.data.error?.details?.traceback && code(end.data.error.details.traceback),
    value != null && value !== report && folded("Whole value", code(value)),
    facts({ Process: end?.data.process ?? attempts.at(-1)?.data.process }),
  ];
}

/** What became of a plan or of code. An edit comes first, since the rest of the record has the model's version. */
function reviewParts({ question, purpose, answer, edited }) {
  const { text, topic } = question.data;
  if (!answer) return field(`The ${topic}, which has no answer yet`, code(text));
  if (!answer.data.approved)
    return [
      field("Rejected, and so not used", code(text)),
      answer.data.text && field("The reason", prose(answer.data.text)),
    ];
  if (!edited) return field("Approved as it was", code(text));
  if (purpose && !purpose.data.editable)
    return [field("Not checked", code(text)), field("The person wanted instead", code(answer.data.text))];
  return [
    field([topic === "code" ? "What ran " : "The plan that holds ", chip("edited")], code(answer.data.text)),
    folded("The edit", diffView(text, answer.data.text, ".code")),
    folded("The model's version, which was not used", code(text)),
  ];
}

function entryDetail(entry, journal) {
  const { kind, data } = entry;
  if (kind === "call_broke_off") {
    return [
      [data.name, " ", chip("failed")],
      facts({ Time: took(entry), Process: data.process }),
      field("Error", prose(data.error, ".text.reply.error")),
      retriesField(entry, journal),
    ];
  }
  if (kind === "question" || kind === "answer") {
    const review = journal.review(kind === "answer" ? entry.key : data.key);
    return [
      `Review of the ${review.question.data.topic}`,
      review.purpose && h("p.text", effectOf(review.purpose.data.effect)),
      reviewParts(review),
    ];
  }
  if (kind === "tool" || kind === "record") {
    const overruled = journal
      .reviewsWithin(entry.path)
      .filter((one) => one.edited || one.answer?.data.approved === false);
    const unchanged = Object.entries(entry.arguments ?? {}).filter(
      ([, value]) => !overruled.some((one) => one.question.data.text === value),
    );
    const unparsed = !Object.keys(entry.arguments ?? {}).length && data.call;
    return [
      data.name,
      facts({ Time: took(entry), Process: data.process }),
      overruled.map(reviewParts),
      unchanged.map(([name, value]) => field(name, code(value))),
      unparsed && field(overruled.length ? "The call, as the model made it" : "Call", code(data.call)),
      field(data.failure ? "Failure" : "Result", code(data.failure ?? data.value)),
    ];
  }
  if (kind === "step") {
    const { verdict } = data;
    return [
      `Step ${data.step}`,
      facts({
        Decision: data.mode,
        Verdict: verdict && chip(verdict.action),
        Score: verdict && (score(verdict.score) || null),
      }),
      verdict
        ? field("The critic's reason", prose(verdict.reason || "None given.", ".text.reply"))
        : h("p.muted", "No critic judged this step."),
    ];
  }
  return [kind, data.message ? prose(data.message) : code(data)];
}

function openDetail(call, { journal, now }) {
  const { data, at } = call;
  return [
    [data.name, " ", chip("running")],
    facts({ Time: duration(now - at), Process: data.process }),
    retriesField(call, journal),
    isOpenModelCall(call) &&
      field("Reply so far", data.text ? prose(data.text, ".text.reply") : h("p.muted", NOT_STREAMING)),
  ];
}

/** A title, and then the content. */
function detailOf(key, run) {
  const { journal, source, open } = run;
  const [job, entry] = [[...journal.jobs.values()].find((one) => jobKey(one) === key), journal.entries.get(key)];
  const call = open.find((one) => one.key === key);
  if (job) return jobDetail(job, journal);
  if (call) return openDetail(call, run);
  const shown = entry ?? journal.inOrder.findLast((one) => one.kind === "call_broke_off" && one.data.key === key);
  if (!shown) return ["Not found", h("p.muted", "This run has no such entry. A call that was cut off leaves none.")];
  if (shown.kind === "call")
    return [
      shown.data.role,
      loaded(
        () => source.call(key),
        (whole) => callParts(whole, journal),
      ),
    ];
  const canFork = shown.kind === "step" && !shown.scope && run.actions.includes("fork");
  return [
    ...attempt(() => entryDetail(shown, journal), [shown.kind, code(shown.data)]),
    canFork && h("", opener(`do:fork:${shown.data.step}`, "Fork at this step", "button.button")),
  ];
}
