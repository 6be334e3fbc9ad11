// The frame, and which view the address asks for.

const SECTIONS = { runs: "Runs", evaluations: "Evaluations", cluster: "Cluster" };
const EVALUATION_VIEWS = new Map(Object.entries({ task: taskView, pair: pairView }));
const [navigation, notice, stage] = [h("nav"), set(h(".notice"), { role: "status" }), h("main")];
let currentVisit;

function viewFor(visit) {
  const [section, id, part] = visit.parts;
  if (section === "evaluations")
    return (EVALUATION_VIEWS.get(part) ?? (id ? evaluationView : evaluationsView))(visit, id);
  if (section === "cluster") return clusterView(visit);
  if (section === "new") return newRunView(visit);
  return id ? runView(visit, id) : runsView(visit);
}

function tokenView() {
  const token = set(h("input"), { type: "password", name: "token", required: "", autocomplete: "one-time-code" });
  queueMicrotask(() => token.focus());
  return h(
    ".sheet-of-paper",
    card(
      "This board needs its token",
      h("p", sentence("It is the value of `QITOS_BOARD_TOKEN`, or else in the link that `qitos board` printed.")),
      form(".stack", labelled("Token", token), ["Enter"], async (given) => {
        await request(apiUrl(["token"]), { method: "POST", body: given.token });
        history.replaceState(null, "", location.pathname + location.hash);
        route();
      }),
    ),
  );
}

function notify(trouble) {
  if (trouble?.status === 401) {
    currentVisit.end();
    currentVisit.onQuery = null;
    fill(stage, tokenView());
  }
  const text = trouble?.status === 401 ? "" : (trouble?.message ?? trouble ?? "");
  if (notice.textContent !== text) fill(notice, text || null);
}

function route() {
  if (!history.state) history.replaceState(newEntry(), "");
  const [path, given] = location.hash.replace(/^#\/?/, "").split("?");
  const query = Object.fromEntries(new URLSearchParams(given));
  const typed = attempt(() => path.split("/").map(decodeURIComponent), []);
  const isKnown = Object.hasOwn(SECTIONS, typed[0]) || typed[0] === "new";
  const parts = INLINED ? ["runs", INLINED.run.record.run_id] : isKnown ? typed : ["runs"];
  if (currentVisit?.onQuery && address(parts) === address(currentVisit.parts)) return currentVisit.follow(query);
  currentVisit?.end();
  currentVisit = new Visit(parts, query, notify);
  document.title = `${SECTIONS[parts[0]] ?? "New run"} · qitos`;
  fill(
    navigation,
    INLINED
      ? h("span.muted", "An exported run")
      : Object.entries(SECTIONS).map(([section, label]) =>
          set(link(href([section]), label), { "aria-current": section === parts[0] && "page" }),
        ),
  );
  fill(notice);
  fill(stage, viewFor(currentVisit));
  scrollTo(0, 0);
}

const logo = svg(
  "svg",
  { viewBox: "0 0 16 16", "aria-hidden": "true" },
  svg("path", { d: "M1 2h9v3H1zM4 6.5h11v3H4zM2 11h7v3H2z" }),
);
document.body.append(h("header.top", h("b.brand", logo, "qitos"), navigation), notice, stage);
history.scrollRestoration = "manual"; // The browser would restore it before the view has its data.
addEventListener("popstate", route);
for (const name of ["scroll", "focusin"]) addEventListener(name, () => currentVisit.notePlace());
addEventListener("keydown", (event) => event.key === "Escape" && currentVisit.onEscape?.());
route();
