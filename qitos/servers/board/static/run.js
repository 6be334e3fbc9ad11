// One run's page: its outcome, any question for a person, and four tabs.

const TABS = { timeline: "Timeline", method: "Method", files: "Files", record: "Settings and state" };

function runHeading(record, seconds, stalled) {
  const { spec, usage, run_id: id } = record;
  const outcome = record.error ? ["Error", record.error.message] : record.answer != null && ["Answer", record.answer];
  const exported = set(h("a.button", "Export"), { href: `api/${address(["runs", id, "export"])}`, download: "" });
  const parent = spec.fork && [INLINED ? spec.fork.run_id : link(runHref(spec.fork), spec.fork.run_id), ` at step ${spec.fork.step}`];
  return [
    h(".title", h("h1", id), chip(record.status), record.status === "incomplete" && h("span.muted", record.stop_reason), !INLINED && exported),
    facts({ Method: spec.method, Model: spec.model?.model, Started: when(record.created), Time: seconds, Calls: count(usage.calls), ...usageFacts(usage), "Forked from": parent }),
    h(".pair",
      card(null, field("Task", prose(spec.task, ".text.clipped.scrolls"))),
      stalled && card(null, field("Paused", h("p", "If no orchestrator or command takes it up, run ", h("code", `qitos resume ${id}`), "."))),
      outcome && card(null, field(outcome[0], prose(outcome[1], `.text.clipped.scrolls${record.error ? ".error" : ""}`)))),
  ];
}

function questionCard(id, question, refresh) {
  const editor = set(h("textarea"), { "aria-label": `The ${question.topic}`, spellcheck: "false", rows: Math.min(20, question.text.split("\n").length + 2) });
  editor.value = question.text;
  const shown = editor.value; // A textarea changes line endings, which is no edit.
  const problem = set(h("span.error"), { role: "alert" });
  const reason = set(h("input"), { placeholder: "Why you reject it (optional)", "aria-label": "Why you reject it" });
  const answer = (approved) => async () => {
    const edited = editor.value === shown ? null : editor.value;
    const text = approved ? edited : reason.value || null;
    controls.disabled = true;
    try {
      await api(["runs", id, "answer"], {}, { key: question.key, approved, text });
      refresh();
    } catch (error) {
      fill(problem, error.message);
      controls.disabled = false;
    }
  };
  const controls = h("fieldset.controls", button("Approve", answer(true), ".primary"), button("Reject", answer(false)), reason, problem);
  const title = question.topic === "plan" ? "This plan waits for your review" : "This code waits for your approval";
  const hint = h("span.muted", `${plural(shown.trimEnd().split("\n").length, "line")}, which you can edit first`);
  const disguised = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}]/u.test(question.text)
    && h("p.error", "It holds invisible characters, so it may not do what it seems to.");
  return h(".review", card([title, hint], disguised, editor, controls));
}

function filesTable(files, source, record) {
  if (!files.length) return empty("No files", "The workspace is empty.");
  const name = (file) => {
    const url = file.size != null && source.download(file);
    if (!url) return [file.path, file.size != null && h("span.muted", " (too large for this export)")];
    return set(link(url, file.path), { download: file.path.split("/").at(-1) });
  };
  const isFinal = record.status === "completed" || record.status === "incomplete";
  return card(isFinal ? "Final files" : "Files as the latest job or tool left them", table({
    "File.wide.mono": name,
    Change: (file) => file.change && chip(file.change),
    "Size.number": (file) => file.size != null && bytes(file.size),
  }, files));
}

function runView(visit, id) {
  const source = INLINED ? inlinedRun() : servedRun(id);
  const [heading, questions, tabs, chart, content, panel] = [h(""), h(""), h("nav.tabs"), h(""), h(".stack"), h("aside.panel")];
  const [clock, offered, asked] = [h("span"), new Map(), new Map()];
  let [journal, zoom, latest, opened] = [new Journal(), 1];

  const tab = () => (Object.hasOwn(TABS, visit.query.tab) ? visit.query.tab : "timeline");
  const zoomBy = (factor) => () => {
    const before = chart.querySelector(".timeline");
    const middle = before && (before.scrollLeft + before.clientWidth / 2) / before.scrollWidth;
    zoom = Math.min(256, Math.max(1, zoom * factor));
    draw();
    const after = chart.querySelector(".timeline");
    after?.scrollTo(middle * after.scrollWidth - after.clientWidth / 2, after.scrollTop);
  };
  const zoomer = (sign, label, factor) => set(button(sign, zoomBy(factor)), { "aria-label": label, title: label });
  const chartCard = h("section.card", h("header", legend(), h(".zoom", zoomer("−", "Zoom out", 0.5), zoomer("+", "Zoom in", 2))), chart);

  async function drawPanel() {
    const key = visit.query.open;
    for (const one of page.querySelectorAll(".selected")) one.classList.remove("selected");
    for (const one of key ? page.querySelectorAll(`[data-key="${CSS.escape(key)}"]`) : []) one.classList.add("selected");
    panel.hidden = !key;
    // An entry never changes, but a job or a node may.
    const stamp = key && `${key} ${journal.entries.has(key) || journal.entries.size}`;
    if (stamp === opened || !(opened = stamp)) return;
    const [title, ...parts] = offered.get(key)?.() ?? await detailOf(key, journal, source).catch((error) => ["Error", error.message]);
    if (stamp !== opened) return;
    fill(panel, h("header", h("h3", title), set(button("×", () => open(null)), { "aria-label": "Close" })), h(".body", parts));
  }

  function open(key) {
    visit.remember({ open: key });
    panel.scrollTop = 0;
    drawPanel();
  }

  async function drawFiles(basis) {
    if (content.wanted === String(basis)) return;
    content.wanted = String(basis);
    const files = await source.files().catch((error) => error);
    if (tab() !== "files") return;
    redraw(content, basis, () => (files instanceof Error ? empty("No files", files.message) : filesTable(files, source, latest.record)));
  }

  function drawQuestions() {
    const waiting = new Map((latest.questions ?? []).map((one) => [one.key, one]));
    for (const [key, box] of asked) if (!waiting.has(key) && asked.delete(key)) box.remove();
    for (const [key, one] of waiting) {
      if (!asked.has(key)) questions.append(asked.set(key, questionCard(id, one, visit.refresh)).get(key));
    }
  }

  function draw() {
    const { record } = latest;
    const entries = [...journal.entries.values()].sort((a, b) => a.at - b.at);
    const now = record.status === "running" ? latest.now : undefined;
    const basis = [tab(), record.nonce, record.status, entries.length];
    fill(clock, duration(record.ended || !entries.length ? record.seconds : clockOf(entries)(now ?? entries.at(-1).at)));
    const undriven = record.status === "queued" || (record.status === "waiting" && !latest.questions?.length);
    const stalled = !INLINED && entries.length > 0 && undriven;
    redraw(heading, [basis, record.usage], () => runHeading(record, clock, stalled));
    redraw(tabs, tab(), () => Object.entries(TABS).map(([name, label]) => set(h("button", label), {
      "aria-current": name === tab() && "page",
      onclick() {
        visit.remember({ tab: name, open: null });
        content.stamp = content.wanted = undefined;
        fill(content);
        draw();
      },
    })));
    chartCard.hidden = tab() !== "timeline";
    if (tab() === "timeline") redraw(chart, [basis, now, zoom], () => timeline(journal, now, zoom));
    if (tab() === "files") drawFiles(basis);
    else redraw(content, basis, {
      timeline: () => entries.length > 0 && h("section.card", trace(journal)),
      method: () => pictures(journal, record, (key, detail) => offered.set(key, detail) && key),
      record: () => [card("Settings", code(record.spec)), record.state && card("Final state", code(record.state)),
        record.error?.details?.traceback && card("Traceback", code(record.error.details.traceback))],
    }[tab()]);
    drawQuestions();
    drawPanel();
  }

  const page = set(h(".run", h(".stack", heading, questions, tabs, chartCard, content), panel), {
    onclick(event) {
      const key = event.target.closest("[data-key]")?.dataset.key;
      if (key) open(key);
    },
  });
  visit.onEscape = () => open(null);
  chartCard.hidden = panel.hidden = true;
  document.title = `${id} · qitos`;
  visit.poll(() => source.progress(latest?.cursor), (data) => {
    if (data.record.nonce !== latest?.record.nonce) journal = new Journal();
    latest = data;
    data.entries.forEach((entry) => journal.add(entry));
    draw();
    return data.record.ended ? 5 : 1; // An ended run may be resumed.
  });
  return page;
}
