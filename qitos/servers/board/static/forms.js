// Forms, what is typed into them and not yet sent, and the files that go with them.

const DRAFT = "qitos draft ";
const DRAFT_DAYS = 30;

/** Kept in this browser. Where it forbids that, or is full, a draft lasts as long as its page. */
const drafts = {
  get: (key) => attempt(() => JSON.parse(localStorage.getItem(DRAFT + key))?.text),
  set: (key, text) => attempt(() => localStorage.setItem(DRAFT + key, JSON.stringify({ text, at: Date.now() }))),
  drop: (key) => attempt(() => localStorage.removeItem(DRAFT + key)),
};

if (!INLINED)
  attempt(() => {
    for (const [key, stored] of Object.entries(localStorage)) {
      if (key.startsWith(DRAFT) && JSON.parse(stored).at < Date.now() - DRAFT_DAYS * 864e5)
        localStorage.removeItem(key);
    }
  });

/** What is typed into `input` outlasts the page, until `dropDrafts`. */
function drafted(input, key) {
  const original = input.value;
  input.value = drafts.get(key) ?? original;
  return set(input, {
    "data-draft": key,
    oninput: () => (input.value === original ? drafts.drop(key) : drafts.set(key, input.value)),
  });
}

const dropDrafts = (within) => within.querySelectorAll("[data-draft]").forEach((one) => drafts.drop(one.dataset.draft));
const labelled = (label, input) => h("label.field", h("span.label", label), input);
const checkbox = (name, label, isFixed) =>
  h("label.check", set(h("input"), { type: "checkbox", name, checked: isFixed && "", disabled: isFixed && "" }), label);

/** A line for how an action went. An error from an outage goes when that ends. */
const outcomeLine = () => set(h("p.outcome"), { role: "alert" });

async function reporting(line, action) {
  fill(line);
  try {
    fill(line, await action());
  } catch (error) {
    fill(line, h(error.mayPass ? "span.error.may-pass" : "span.error", error.message));
    if (error.mayPass) currentVisit.refresh?.();
  }
}

/** `send` gets the named inputs that are filled in, and the button. It may return a text to show. */
function form(classes, inputs, [label, ...buttons], send) {
  const line = outcomeLine();
  const controls = h("fieldset.controls", h("button.button.primary", label), buttons);
  const valueOf = (input) => ({ number: input.valueAsNumber, checkbox: input.checked })[input.type] ?? input.value;
  const element = set(h(`form${classes}`, inputs, controls, line), {
    async onsubmit(event) {
      event.preventDefault();
      if (controls.disabled) return;
      const filled = [...element.elements].filter((one) => one.name && one.value?.trim() && !one.disabled);
      controls.disabled = true;
      await reporting(line, async () => {
        const said = await send(Object.fromEntries(filled.map((one) => [one.name, valueOf(one)])), event.submitter);
        dropDrafts(element);
        return said;
      });
      controls.disabled = false;
    },
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && element.requestSubmit(),
  });
  return element;
}

const dataUrlOf = (blob) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result),
      onerror: () => reject(new Error(`Cannot read ${blob.name}. Choose it again.`)),
    });
    reader.readAsDataURL(blob);
  });

/** A folder's contents go to the top of the workspace, as with `--file FOLDER/.`. The server says which are wanted. */
async function wantedOf(files) {
  const all = new Map(files.map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name, file]));
  const rules = [...all].filter(([, file]) => file.webkitRelativePath.endsWith("/.gitignore"));
  const gitignores = Object.fromEntries(
    await Promise.all(rules.map(async ([path, file]) => [path.replace(/\/?\.gitignore$/, ""), await file.text()])),
  );
  return (await post(["folder"], { paths: [...all.keys()], gitignores })).map((path) => [path, all.get(path)]);
}

/** An element whose `encoded()` gives the chosen files in base64, by path. */
function filePicker() {
  const [chosen, summary, line] = [new Map(), h(".picked"), outcomeLine()];
  const size = () => [...chosen.values()].reduce((total, file) => total + file.size, 0);
  let choosing;
  const show = () =>
    fill(
      summary,
      chosen.size > 0 && [
        h(
          "span",
          `${plural(chosen.size, "file")}, ${bytes(size())}: `,
          h("span.mono", oneLine([...chosen.keys()].slice(0, 8).join(", "), 160)),
          chosen.size > 8 && ", …",
        ),
        button("Remove", () => [chosen.clear(), show(), fill(line)]),
      ],
    );
  const picker = (label, attributes) => {
    const input = set(h("input"), { type: "file", hidden: "", "aria-label": label, ...attributes });
    const onchange = () =>
      (choosing = reporting(line, async () => {
        const files = [...input.files];
        input.value = "";
        const wanted = await wantedOf(files);
        for (const [path, file] of wanted) chosen.set(path, file);
        show();
        return (
          wanted.length < files.length &&
          h("span.muted", `${count(files.length - wanted.length)} left out, as ignored or private.`)
        );
      }));
    return [set(input, { onchange }), button(label, () => input.click())];
  };
  const element = h(
    ".field",
    h(".controls", picker("Add files", { multiple: "" }), picker("Add a folder", { webkitdirectory: "" })),
    summary,
    line,
  );
  element.encoded = async () => {
    await choosing;
    if (size() > board.max_upload) {
      throw new Error(
        `These files have ${bytes(size())}, and the board takes ${bytes(board.max_upload)}. Start larger ones with qitos orchestrate --file.`,
      );
    }
    const encoded = [];
    for (const [path, file] of chosen) encoded.push([path, (await dataUrlOf(file)).replace(/^data:([^,]*,)?/, "")]);
    return Object.fromEntries(encoded);
  };
  return element;
}
