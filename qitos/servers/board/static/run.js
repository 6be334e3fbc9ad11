// One run's page: its overview, any question for a person, four tabs and the panel.

const TABS = { timeline: "Timeline", method: "Method", files: "Files", record: "Settings and state" };
const SHORT_ANSWER = 400;

/** An element whose `show` draws the timeline, and which keeps its zoom. */
function timelineCard() {
  const chart = h("");
  let [zoom, draw] = [1];
  const zoomBy = (factor) => () => {
    const before = chart.querySelector(".timeline");
    const middle = before && (before.scrollLeft + before.clientWidth / 2) / before.scrollWidth;
    zoom = Math.min(256, Math.max(1, zoom * factor));
    requests++;
    draw();
    const after = chart.querySelector(".timeline");
    after?.scrollTo(middle * after.scrollWidth - after.clientWidth / 2, after.scrollTop);
  };
  const zoomer = (sign, label, factor) => set(button(sign, zoomBy(factor)), { "aria-label": label, title: label });
  function show({ journal, open, now, questions }, basis) {
    const isBusy = !questions.length || open.some(isOpenModelCall);
    const until = isBusy ? now : undefined;
    (draw = () => redraw(chart, [basis, Math.floor(until), zoom], () => timeline(journal, open, until, zoom)))();
  }
  return Object.assign(
    h(
      "section.card",
      h("header", legend(), h(".zoom", zoomer("−", "Zoom out", 0.5), zoomer("+", "Zoom in", 2))),
      chart,
    ),
    { show },
  );
}

function runView(visit, id) {
  const source = INLINED ? inlinedRun() : servedRun(id);
  const [title, problem, standing, figures, task, answer, doing] = [
    h(".title"),
    outcomeLine(),
    h(""),
    h(""),
    h(""),
    h(""),
    h(".doing.scrolls"),
  ];
  const nowCard = h("section.card.now", h("header", "Now"), doing);
  const [pair, tabs, content] = [h(".pair", task, nowCard, answer), h("nav.tabs"), h(".stack")];
  const [chart, files, reviews, panel, offered] = [
    timelineCard(),
    filesTab(source),
    new Reviews(),
    new Panel(close),
    new Map(),
  ];
  /** The latest reply of the server, with the `journal` so far and what follows from both. */
  let run;

  const tab = () => (Object.hasOwn(TABS, visit.query.tab) ? visit.query.tab : "timeline");

  /** An open panel has one entry in the history, whatever is opened in it, so Back closes it. */
  function open(key) {
    visit.remember({ open: key }, !visit.query.open && { isPanel: true });
    draw();
  }

  function close() {
    if (!visit.query.open) return;
    if (history.state.isPanel) {
      visit.query.open = null; // Going back takes a moment, in which a second press must not go further.
      return history.back();
    }
    visit.remember({ open: null });
    draw();
  }

  function switchTo(name) {
    if (name === tab()) return;
    const replacesPanel = history.state.isPanel;
    if (replacesPanel) history.replaceState(newEntry(), "");
    visit.remember({ tab: name, open: null }, !replacesPanel && {});
    draw();
  }

  const stop = () =>
    reporting(problem, async () => {
      await post(["runs", id, "stop"]);
      visit.refresh();
    });

  function resumed() {
    close();
    visit.refresh();
  }

  const latestFiles = () =>
    run.record.has_result
      ? run.record.files
      : [...run.journal.entries.values()].findLast((one) => one.kind === "job" || one.kind === "tool")?.data.files;

  function drawPanel() {
    const { journal, now } = run;
    const key = visit.query.open;
    const [, kind, rest] = key?.match(/^(do|file):([^]*)/) ?? [];
    if (kind === "do") {
      const [name, step] = rest.split(":");
      return panel.show(key, null, () => actionDetail(name, step, run, resumed));
    }
    if (kind === "file") return panel.show(key, latestFiles(), () => fileDetail(rest, source));
    // A finished call never changes, but an open one, a job or a node may.
    const call = run.open.find((one) => one.key === key);
    const basis = journal.entries.get(key)?.kind === "call" || [
      journal.entries.size,
      call && [Math.floor(now), call.data.text],
    ];
    panel.show(key, basis, () => offered.get(key)?.() ?? detailOf(key, run));
  }

  function draw() {
    if (!run) return;
    const { record, situation, journal, now } = run;
    const basis = [
      record.nonce,
      situation.state,
      situation.is_driven,
      journal.entries.size,
      run.open.map((one) => one.key),
    ];
    redraw(title, [situation.state, run.actions], () => runTitle(run, stop));
    redraw(standing, [situation, basis], () => runSituation(run));
    redraw(figures, [basis, record.usage, Math.floor(now)], () => runFacts(run));
    redraw(task, record.nonce, () => taskCard(record.spec));
    redraw(answer, [record.answer, record.status], () => record.answer != null && answerCard(record));
    pair.classList.toggle("apart", asText(record.answer ?? "").length > SHORT_ANSWER);
    nowCard.hidden = !now;
    redraw(doing, [basis, now], () => now && nowParts(run));
    reviews.show(run);
    redraw(tabs, tab(), () =>
      Object.entries(TABS).map(([name, label]) =>
        set(h("button", label), { "aria-current": name === tab() && "page", "data-key": `tab:${name}` }),
      ),
    );
    [chart.hidden, files.hidden] = [tab() !== "timeline", tab() !== "files"];
    if (!chart.hidden) chart.show(run, basis);
    if (!files.hidden) files.show(record, latestFiles());
    redraw(
      content,
      [tab(), basis],
      {
        timeline: () => journal.entries.size > 0 && h("section.card", trace(journal, run.open)),
        method: () => pictures(journal, record, (key, detail) => offered.set(key, detail) && key),
        files: () => null,
        record: () => [
          card("Settings", code(record.spec)),
          record.state && card("Final state", code(record.state)),
          record.error?.details?.traceback && card("Traceback", code(record.error.details.traceback)),
        ],
      }[tab()],
    );
    drawPanel();
  }

  const column = h(".stack", title, problem, figures, standing, pair, reviews.element, tabs, chart, files, content);
  const page = set(h(".run", column, panel.element), {
    onclick(event) {
      const key = event.target.closest("[data-key]")?.dataset.key;
      if (key?.startsWith("tab:")) switchTo(key.slice(4));
      else if (key) open(key);
    },
  });
  Object.assign(visit, { onEscape: close, onQuery: draw });
  chart.hidden = files.hidden = nowCard.hidden = true;
  document.title = `${id} · qitos`;
  visit.poll(
    () => source.progress(run?.cursor),
    (data) => {
      const journal = data.record.nonce === run?.record.nonce ? run.journal : new Journal();
      const { is_driven: isDriven, actions } = data.situation;
      data.entries.forEach((entry) => journal.add(entry));
      run = {
        questions: [],
        ...data,
        source,
        journal,
        actions: board.read_only ? [] : actions,
        now: isDriven ? data.now : undefined,
        open: isDriven ? journal.openCalls(data.open) : [],
      };
      draw();
      return isDriven ? 0.5 : data.record.ended ? 3 : 1; // An ended run may be resumed.
    },
  );
  return page;
}
