// The cards on which a person approves a plan or code. Nothing can be approved that has only just come under the pointer.

const STEADY_MS = 1000;
const SETTLED_MS = 2000;
const UNTOUCHED_MS = 6000;

/** Who asks, and why. */
function askerOf({ question, purpose }, journal) {
  const jobs = journal.owners(question.path);
  const before = journal.inOrder.filter(
    (one) => one.kind === "call" && one.at <= question.at && isWithin(question.path, one.scope),
  );
  const call = before.sort((a, b) => a.scope.length - b.scope.length).at(-1);
  const assigned = jobs
    .map((job) => {
      const round = journal.rounds(above(job.path, 2)).find((one) => one.jobs.includes(job));
      return (
        job.label !== "verify" &&
        round &&
        eventsOf(round, "ledger").at(-1)?.assignments[round.jobs.indexOf(job)]?.instruction
      );
    })
    .findLast(Boolean);
  const names =
    jobs
      .map((job) => job.label)
      .filter((label) => label !== "code.execute")
      .join(" › ") || "The orchestrator";
  if (purpose && !purpose.data.editable) return { who: names, why: { Why: "To score this answer." } };
  const who = [
    names,
    call && [", after ", opener(call.key, call.data.role), call.data.model && ` on ${call.data.model}`],
  ];
  if (question.data.topic === "plan") {
    const step = journal.inOrder.findLast(
      (one) => one.kind === "step" && one.path === question.path && one.at <= question.at,
    );
    return { who, why: { Why: step?.data.verdict?.reason ?? "It is the first plan for the task." } };
  }
  const thought = call?.data.text
    .replace(/```[^]*?(```|$)/g, "")
    .split(/^Action:/m)[0]
    .replace(/^Thought:/, "")
    .trim();
  return { who, why: { "It was told to": assigned, "It says": thought || (!assigned && "Nothing but the code.") } };
}

/** The code may run these, and nobody was asked about them. */
function changedFiles(id, purpose) {
  const source = servedRun(id, purpose.key);
  const one = (file) => {
    const box = folded([file.path, " ", chip(file.change)]);
    return set(box, { ontoggle: () => box.children.length === 1 && box.append(filePreview(file, source)) });
  };
  return loaded(source.files, (files) => {
    const changed = files.filter((file) => file.change);
    return (
      changed.length > 0 &&
      field(
        "It will find these files changed",
        h(".changed.scrolls", changed.slice(0, MOST_FILES).map(one)),
        changed.length > MOST_FILES && h("p.muted", `And ${count(changed.length - MOST_FILES)} more.`),
      )
    );
  });
}

class ReviewCard {
  #steadyAt = 0;
  #state = "open";
  #top;

  /** `onMove` is called when this card is answered, and when it goes. */
  constructor(question, { journal, record }, onMove) {
    Object.assign(this, { question, onMove, id: record.run_id, line: set(outcomeLine(), { tabindex: -1 }) });
    const { topic, text, key } = question;
    const review = journal.review(key);
    const purpose = review?.purpose;
    const canEdit = !board.read_only && (purpose?.data.editable ?? true);
    const asker = review && attempt(() => askerOf(review, journal));

    this.editor = set(h("textarea.mono"), {
      "aria-label": `The ${topic}`,
      spellcheck: "false",
      rows: text.split("\n").length + 1,
      readonly: !canEdit && "",
    });
    this.editor.value = text;
    this.shown = this.editor.value; // A textarea changes line endings, which is no edit.
    if (canEdit) drafted(this.editor, `${record.nonce} ${key}`);
    this.reason = drafted(
      set(h("input"), { placeholder: "Why you reject it (optional)", "aria-label": "Why you reject it" }),
      `${record.nonce} ${key} reason`,
    );
    // The second half of a double click is no decision.
    const deciding = (approved) => (event) => event.detail < 2 && !this.holdIfMoved() && this.#answer(approved);
    this.buttons = [button("Approve", deciding(true), ".primary"), button("Reject", deciding(false))];
    const undo = button("Undo my edit", () => {
      this.editor.value = text;
      this.editor.dispatchEvent(new Event("input"));
    });
    const showEdit = () => {
      undo.hidden = !this.isEdited;
      fill(this.buttons[0], this.isEdited ? "Approve my edit" : "Approve");
    };
    this.editor.addEventListener("input", showEdit);
    showEdit();
    this.controls = h("fieldset.controls", this.buttons, this.reason, undo);

    const [noun, awaited] =
      topic === "plan"
        ? ["plan", "for your review"]
        : purpose?.data.editable === false
          ? ["answer", "to be checked"]
          : ["code", "for your approval"];
    this.title = h("span", `This ${noun} waits ${awaited}`);
    this.settledTitle = `This ${noun} no longer waits`;
    const hint = canEdit
      ? ", which you can edit first"
      : board.read_only
        ? ""
        : ". To ask for another answer, reject it and say why";
    const effect = purpose?.data.effect ?? (topic === "plan" && "Each line becomes a step that the team works from.");
    this.element = h(
      ".review",
      card(
        [this.title, h("span.muted.hint", plural(this.shown.trimEnd().split("\n").length, "line") + hint)],
        h(
          ".asker",
          asker && [
            field("Who asks", h("span", asker.who)),
            Object.entries(asker.why).map(([name, said]) => said && field(name, clipped(said))),
          ],
          effect && field("If you approve", h("span.text", effectOf(effect))),
        ),
        /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}]/u.test(text) &&
          h("p.error", "It holds invisible characters, so it may not do what it seems to."),
        this.editor,
        purpose && purpose.data.files !== record.spec.files && changedFiles(this.id, purpose),
        !board.read_only && this.controls,
        this.line,
      ),
    );
    this.hold();
  }

  get isEdited() {
    return this.editor.value !== this.shown;
  }

  hold() {
    this.#steadyAt = performance.now() + STEADY_MS;
    const update = () => this.buttons.forEach((one) => (one.disabled = performance.now() < this.#steadyAt));
    update();
    setTimeout(update, STEADY_MS + 20);
  }

  holdIfMoved() {
    const [before, now] = [this.#top, Math.round(this.element.getBoundingClientRect().top + scrollY)];
    const hasMoved = Math.abs(now - (before ?? now)) > 2;
    this.#top = now;
    if (hasMoved) this.hold();
    return hasMoved;
  }

  async #answer(approved) {
    const text = approved ? (this.isEdited ? this.editor.value : null) : this.reason.value || null;
    this.#state = "sending";
    this.controls.disabled = true;
    this.onMove();
    await reporting(this.line, async () => {
      try {
        await post(["runs", this.id, "answer"], { key: this.question.key, approved, text });
      } catch (error) {
        [this.#state, this.controls.disabled, this.failedTo] = ["open", false, approved ? "approval" : "rejection"];
        throw error;
      } finally {
        currentVisit.refresh();
      }
      this.#settle(SETTLED_MS);
      return chip(approved ? "You approved it" : "You rejected it", approved ? "good" : "bad");
    });
    this.line.focus({ preventScroll: true });
  }

  #settle(goesAfter) {
    this.#state = "settled";
    this.controls.disabled = this.editor.readOnly = true;
    this.element.classList.add("settled");
    fill(this.title, this.settledTitle);
    if (!this.isVoid) dropDrafts(this.element);
    if (goesAfter) setTimeout(() => this.#leave(), goesAfter);
  }

  #leave() {
    this.onMove();
    this.element.remove();
  }

  /** The run no longer asks. Whoever had a mind of their own must see that it did not count. */
  overtake(review) {
    if (this.#state !== "open") return;
    const { answer, edited } = review ?? {};
    const lost = this.failedTo ?? (this.isEdited ? "edit" : this.reason.value && "reason");
    this.isVoid = !answer;
    this.#settle(!lost && UNTOUCHED_MS);
    const happened = answer
      ? `It was ${answer.data.approved ? "approved" : "rejected"} elsewhere${edited ? ", with an edit" : ""}.`
      : "The run has stopped. If you resume it, it asks again, with what you typed.";
    fill(
      this.line,
      lost
        ? [h("b.error", `Your ${lost} was not used. ${happened} `), button("Dismiss", () => this.#leave())]
        : happened,
    );
  }
}

class Reviews {
  element = h(".reviews");
  #cards = new Map();

  show(run) {
    const holdAll = () => this.#cards.forEach((one) => one.hold());
    for (const [key, one] of this.#cards) {
      const isAsked = run.questions.some((question) => question.key === key);
      if (!isAsked) one.overtake(run.journal.review(key));
      else if (one.isVoid) one.element.remove();
      if (!one.element.isConnected && (one.isVoid || !isAsked)) this.#cards.delete(key);
    }
    for (const question of run.questions.filter((one) => !this.#cards.has(one.key))) {
      this.element.append(
        this.#cards.set(question.key, new ReviewCard(question, run, holdAll)).get(question.key).element,
      );
    }
    this.#cards.forEach((one) => one.holdIfMoved());
  }
}
