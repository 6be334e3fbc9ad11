// LATS: the search tree, from left to right.

const NODE = { width: 220, height: 54, gapX: 32, gapY: 8, indent: 20 };

/** The state is stored only at the run's end. Until then, each simulation gives what it changed. */
function nodesFromSimulations(simulations) {
  const nodes = [];
  for (const node of simulations.flatMap((one) => one.changed)) nodes[node.id] = node;
  return nodes;
}

function nodeDetail(node) {
  const parts = { Thought: node.thought, Action: node.action, Observation: node.observation, Answer: node.answer, Feedback: node.feedback };
  return [`Node ${node.id}`,
    facts({ Visits: node.visits, Value: rounded(node.value), Score: score(node.score) || null, Consistency: node.consistency ? rounded(node.consistency) : null }),
    Object.entries(parts).map(([name, text]) => text && field(name, name === "Action" || name === "Observation" ? code(text) : prose(text)))];
}

function searchTree(nodes, best, offer) {
  const children = Map.groupBy(nodes, (node) => node.parent);
  const places = new Map();
  const indented = innerWidth < 760;
  let row = 0;
  // A node stands level with its first child, so the root of a tall tree stays in sight.
  (function place(node, depth) {
    const x = depth * (indented ? NODE.indent : NODE.width + NODE.gapX);
    places.set(node.id, { x, y: row * (NODE.height + NODE.gapY) });
    if (indented || !children.has(node.id)) row++;
    for (const child of children.get(node.id) ?? []) place(child, depth + 1);
  })(nodes[0], 0);
  const chosen = new Set();
  for (let id = best; id != null; id = nodes[id].parent) chosen.add(id);

  const edge = (node) => {
    const [from, to] = [places.get(node.parent), places.get(node.id)];
    const [start, end] = [from.y + NODE.height / 2, to.y + NODE.height / 2];
    const route = indented ? `M${from.x + NODE.indent / 2} ${start}` : `M${from.x + NODE.width} ${start}h${NODE.gapX / 2}`;
    return svg(`path.edge${chosen.has(node.id) ? ".chosen" : ""}`, {
      d: `${route}V${end}H${to.x}`,
      "stroke-width": Math.min(6, node.visits),
    });
  };
  const box = (node) => {
    const { x, y } = places.get(node.id);
    const gist = node.parent == null ? "The task" : node.answer ?? node.action ?? (node.thought || `Step ${node.id}`);
    return set(
      h(`button.node${chosen.has(node.id) ? ".chosen" : ""}`,
        h("span.gist", node.answer != null && chip("answer", node.id === best ? "good" : "plain"), oneLine(gist, 80)),
        h("span.figures", h("span", plural(node.visits, "visit")), h("span.score", meter(node.value), `value ${rounded(node.value)}`))),
      {
        "data-key": offer(`node${node.id}`, () => nodeDetail(node)),
        title: oneLine(gist),
        style: { left: `${x}px`, top: `${y}px`, width: `${NODE.width}px`, height: `${NODE.height}px` },
      });
  };
  const width = Math.max(...[...places.values()].map((one) => one.x)) + NODE.width;
  const height = row * (NODE.height + NODE.gapY);
  const edges = nodes.slice(1).sort((a, b) => chosen.has(a.id) - chosen.has(b.id)).map(edge);
  const canvas = h(".tree", svg("svg", { width, height }, edges), nodes.map(box));
  return h(".scrolls.forest", set(canvas, { style: { width: `${width}px`, height: `${height}px` } }));
}

function latsPicture({ rounds, state, offer }) {
  const simulations = rounds.flatMap((round) => eventsOf(round, "simulation"));
  const whole = state?.tree?.length > 0;
  const nodes = whole ? state.tree : nodesFromSimulations(simulations);
  const lessons = rounds.flatMap((round) => round.jobs).filter((job) => job.label === "lats.reflect").map(jobValue).filter(Boolean);
  if (!nodes.length) return [];
  return [
    card(["Search tree", h("span.muted", "Thicker branches had more visits")],
      searchTree(nodes, whole ? state.best_node : null, offer)),
    simulations.length > 0 && card("Simulations", table({
      "#": (one) => one.number,
      Path: (one) => one.path.join(" → "),
      Reward: (one) => score(one.reward) || "cut short",
      "Answer.wide": (one) => oneLine(one.answer),
    }, simulations)),
    lessons.length > 0 && card("Reflections", bullets("ol", lessons)),
  ];
}
