// Starting a run, and the forms that resume one, fork it or follow it up.

const LIMITS = [
  ["max_steps", "Steps", 1],
  ["token_budget", "Tokens", 1],
  ["cost_budget", "Cost, in $", "any"],
  ["time_budget", "Seconds", "any"],
  ["max_tokens", "Tokens of one reply", 1],
];

const ENDS_ITSELF = ["final", "critic_stop", "should_stop"];

/** What is left empty stays as `usual` has it. The one that is `spent` must be raised. */
const limitInputs = (usual, spent) =>
  h(
    ".limits",
    LIMITS.map(([name, label, step]) => {
      const least = (name === spent ? (usual[name] ?? 0) : 0) + (step === 1 ? 1 : 1e-6);
      const first = name === spent && { required: "", "data-first": "" };
      return labelled(
        label,
        set(h("input"), { type: "number", name, step, min: least, placeholder: usual[name] ?? "", ...first }),
      );
    }),
  );

const limitsOf = ({ budget, model }) => ({
  max_steps: budget.max_steps,
  token_budget: budget.max_tokens,
  cost_budget: budget.max_cost,
  time_budget: budget.max_seconds,
  max_tokens: model?.max_tokens,
});

const modelInput = (usual, more) =>
  set(h("input"), {
    name: "model",
    placeholder: usual ?? "",
    spellcheck: "false",
    pattern: "\\S+",
    title: "A model's name, without spaces",
    onchange: (event) => (event.target.value = event.target.value.trim()),
    ...more,
  });
const textInput = (name, key, more) => drafted(set(h("textarea"), { name, rows: 5, ...more }), key);
const goTo = (id) => void (location.hash = runHref({ run_id: id }));

function startForm(menu) {
  const [files, about] = [filePicker(), h("p.muted")];
  const planning = checkbox("review_plan", "Ask me to approve each plan", menu.review_plan);
  const describe = (name) => {
    const chosen = menu.methods.find((one) => one.name === name);
    fill(about, chosen?.description);
    planning.hidden = !chosen?.makes_plan;
  };
  const method = set(
    choice(
      "Method",
      menu.methods.map(({ name }) => [name, name]),
      menu.method,
      describe,
    ),
    { name: "method" },
  );
  const task = textInput("task", "new", { required: "", rows: 7 });
  describe(menu.method);
  queueMicrotask(() => task.focus());
  return form(
    ".stack",
    [
      labelled("Task", task),
      files,
      h(
        ".limits.two",
        labelled("Method", method),
        labelled("Model", modelInput(menu.model, { list: "models", required: !menu.model && !menu.detach && "" })),
      ),
      set(
        h(
          "datalist",
          menu.models.map((name) => set(h("option"), { value: name })),
        ),
        { id: "models" },
      ),
      about,
      h(".controls", planning, checkbox("approve_code", "Ask me before any code runs", menu.approve_code)),
      folded("Limits", limitInputs(menu)),
      menu.verify && h("p.muted.text", "Methods that take a check get ", h("code", menu.verify), "."),
      h(
        "p.muted",
        menu.detach
          ? "An orchestrator will drive it."
          : "It goes on if you close this tab. If the board itself stops, you can resume it.",
      ),
    ],
    ["Start"],
    async (given) => goTo(await post(["runs"], { ...given, files: await files.encoded() })),
  );
}

function newRunView(visit) {
  const [slot, warning] = [h(""), h("")];
  // A task can be written while Redis is away.
  const load = () =>
    api(["cluster"]).catch((error) => (error.status === 503 ? { notice: error } : Promise.reject(error)));
  visit.poll(load, ({ pools }) => {
    redraw(slot, null, () =>
      board.read_only ? h("p", "This board is read-only.") : loaded(() => api(["menu"]), startForm),
    );
    const isIdle = pools && !pools.some((pool) => pool.processes && pool.kinds.includes("model"));
    redraw(
      warning,
      isIdle,
      () =>
        isIdle &&
        situationBox({
          state: "stopped",
          reason: "This cluster has no worker, so a run's jobs would wait.",
          advice: "Start some with `qitos worker`.",
        }),
    );
  });
  return h(".stack.sheet-of-paper", warning, card("New run", slot));
}

/** For the panel: a title and a form. `step` is where a fork starts. */
function actionDetail(name, step, { record, journal, actions }, resumed) {
  if (!actions.includes(name) || !ACTION_LABELS[name])
    return ["Not possible", h("p.muted", "The run is no longer in a state for this.")];
  const { spec, run_id: id, nonce } = record;
  const send = (given) => post(["runs", id, name], given);
  const settings = (spent) =>
    Object.assign(
      folded(
        "Model and limits",
        h(".body", labelled("Model", modelInput(spec.model?.model)), limitInputs(limitsOf(spec), spent)),
      ),
      { open: Boolean(spent) },
    );
  if (name === "resume") {
    return [
      "Resume",
      h("p", "It goes on from its last finished call. Limits count what it has used so far."),
      form(
        ".stack",
        settings(record.status === "incomplete" && record.stop_reason),
        ["Resume the run"],
        async (given) => resumed(await send(given)),
      ),
    ];
  }
  if (name === "fork") {
    const done = journal.steps.length;
    const at = set(h("input"), {
      type: "number",
      name: "at",
      min: 1,
      max: done + !ENDS_ITSELF.includes(record.stop_reason),
      required: "",
      value: step ?? Math.max(1, done),
      "data-first": "",
    });
    return [
      "Fork",
      h(
        "p",
        `A new run does one step afresh and goes on from there. It pays nothing for the steps before. This one has finished ${plural(done, "step")}.`,
      ),
      form(
        ".stack",
        [
          labelled("From step", at),
          labelled("Add to the task (optional)", textInput("instruction", `${nonce} fork`)),
          settings(),
        ],
        ["Start the fork"],
        async (given) => goTo(await send(given)),
      ),
    ];
  }
  const files = filePicker();
  return [
    "Follow up",
    h("p", "A new run gets this one's method, conversation and final files."),
    form(
      ".stack",
      [
        labelled("What next?", textInput("task", `${nonce} follow-up`, { required: "", "data-first": "" })),
        files,
        settings(),
      ],
      ["Send"],
      async (given) => goTo(await send({ ...given, files: await files.encoded() })),
    ),
  ];
}
