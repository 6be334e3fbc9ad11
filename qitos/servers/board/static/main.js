// The frame, and which view the address asks for.

const SECTIONS = { runs: "Runs", evaluations: "Evaluations", cluster: "Cluster" };
const [navigation, notice, stage] = [h("nav"), set(h(".notice"), { role: "status" }), h("main")];
let currentVisit;

function viewFor(visit) {
  const [section, id, part] = visit.parts;
  if (section === "evaluations") return (part ? taskView : id ? evaluationView : evaluationsView)(visit, id);
  if (section === "cluster") return clusterView(visit);
  return id ? runView(visit, id) : runsView(visit);
}

function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const typed = attempt(() => path.split("/").map(decodeURIComponent), []);
  const parts = INLINED ? ["runs", INLINED.run.record.run_id] : Object.hasOwn(SECTIONS, typed[0]) ? typed : ["runs"];
  if (currentVisit) {
    currentVisit.over = true;
    clearTimeout(currentVisit.timer);
  }
  const notify = (text) => notice.textContent !== (text ?? "") && fill(notice, text);
  currentVisit = new Visit(parts, Object.fromEntries(new URLSearchParams(query)), notify);
  document.title = `${SECTIONS[parts[0]]} · qitos`;
  fill(navigation, INLINED ? h("span.muted", "An exported run") : Object.entries(SECTIONS).map(([section, label]) =>
    set(link(href([section]), label), { "aria-current": section === parts[0] && "page" })));
  fill(notice);
  fill(stage, viewFor(currentVisit));
  scrollTo(0, 0);
}

const logo = svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: "M1 2h9v3H1zM4 6.5h11v3H4zM2 11h7v3H2z" }));
document.body.append(h("header.top", h("b.brand", logo, "qitos"), navigation), notice, stage);
addEventListener("hashchange", route);
addEventListener("keydown", (event) => event.key === "Escape" && currentVisit.onEscape?.());
route();
