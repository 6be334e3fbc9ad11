// LATS: the search tree, from left to right.

const NODE = { width: 236, height: 54, gapX: 32, gapY: 8, indent: 20 };

/** The state is stored only at the run's end. Until then, each simulation gives what it changed. */
function nodesFromSimulations(simulations) {
  const nodes = [];
  for (const node of simulations.flatMap((one) => one.changed)) nodes[node.id] = node;
  return nodes;
}

/** As the search ranks them: by reward, then by how many samples agreed. */
const byReward = (nodes) =>
  nodes
    .filter((node) => node.answer != null)
    .sort(
      (a, b) =>
        (b.score ?? 0) - (a.score ?? 0) || (b.score == null) - (a.score == null) || b.consistency - a.consistency,
    );
const rewardOf = (node) => (node.score == null ? "not scored" : `reward ${rounded(node.score)}`);

function nodeDetail(node, journal) {
  const parts = { Observation: node.observation, Answer: node.answer, Feedback: node.feedback };
  return [
    `Node ${node.id}`,
    facts({
      Visits: node.visits,
      Value: rounded(node.value),
      [node.answer == null ? "Estimate" : "Reward"]: score(node.score) || null,
      Consistency: node.consistency ? rounded(node.consistency) : null,
    }),
    node.thought && field("Thought", prose(node.thought)),
    node.action && field("Action", actionView(node.action, node.observation, journal)),
    Object.entries(parts).map(([name, text]) => text && field(name, name === "Observation" ? code(text) : prose(text))),
  ];
}

function searchTree(nodes, best, keyOf) {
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
    const route = indented
      ? `M${from.x + NODE.indent / 2} ${start}`
      : `M${from.x + NODE.width} ${start}h${NODE.gapX / 2}`;
    return svg(`path.edge${chosen.has(node.id) ? ".chosen" : ""}`, {
      d: `${route}V${end}H${to.x}`,
      "stroke-width": Math.min(6, node.visits),
    });
  };
  const box = (node) => {
    const { x, y } = places.get(node.id);
    const gist = node.parent == null ? "The task" : (node.answer ?? node.action ?? (node.thought || `Step ${node.id}`));
    return set(
      h(
        `button.node${chosen.has(node.id) ? ".chosen" : ""}`,
        h(
          "span.gist",
          node.answer != null && chip(node.id === best ? "chosen" : "answer", node.id === best ? "good" : "plain"),
          oneLine(gist, 80),
        ),
        h(
          "span.figures",
          h("span", `${plural(node.visits, "visit")} · #${node.id}`),
          node.answer == null
            ? h("span.score", meter(node.value), `value ${rounded(node.value)}`)
            : h("b.score.reward", meter(node.score), rewardOf(node)),
        ),
      ),
      {
        "data-key": keyOf(node),
        title: oneLine(gist),
        style: { left: `${x}px`, top: `${y}px`, width: `${NODE.width}px`, height: `${NODE.height}px` },
      },
    );
  };
  const width = Math.max(...[...places.values()].map((one) => one.x)) + NODE.width;
  const height = row * (NODE.height + NODE.gapY);
  const edges = nodes
    .slice(1)
    .sort((a, b) => chosen.has(a.id) - chosen.has(b.id))
    .map(edge);
  const canvas = h(".tree", svg("svg", { width, height }, edges), nodes.map(box));
  return h(".scrolls.forest", set(canvas, { style: { width: `${width}px`, height: `${height}px` } }));
}

function latsPicture({ rounds, state, offer, journal, isOver }) {
  const simulations = rounds.flatMap((round) => eventsOf(round, "simulation"));
  const whole = state?.tree?.length > 0;
  const nodes = whole ? state.tree : nodesFromSimulations(simulations);
  const lessons = rounds
    .flatMap((round) => round.jobs)
    .filter((job) => job.label === "lats.reflect")
    .map(jobValue)
    .filter(Boolean);
  if (!nodes.length) return [];
  const answers = byReward(nodes);
  const best = whole ? nodes[state.best_node] : isOver ? answers[0] : null;
  const keyOf = (node) => offer(`node${node.id}`, () => nodeDetail(node, journal));
  const ties = answers.filter((node) => node !== best && node.score === best?.score);
  return [
    best &&
      decided(
        `Node ${best.id} ${answers.length > 1 ? `is the best of ${answers.length} answers` : "is the only answer"}: ${rewardOf(best)}. `,
        ties.length > 0 &&
          `Of the ${ties.length + 1} with that reward, ${ties.some((node) => node.consistency === best.consistency) ? "it is the first that most samples agreed on" : "most samples agreed on it"}. `,
        "Values and visits only steered the search.",
      ),
    card(["Search tree", h("span.muted", "Thicker branches had more visits")], searchTree(nodes, best?.id, keyOf)),
    answers.length > 1 &&
      card(
        "Answers, the best first",
        table(
          {
            Node: (node) => [opener(keyOf(node), `Node ${node.id}`), " ", node === best && chip("chosen", "good")],
            Reward: (node) => score(node.score) || "not scored",
            "Agreement.number": (node) => percent(node.consistency),
            "Answer.wide": (node) => oneLine(node.answer),
          },
          answers,
        ),
      ),
    simulations.length > 0 &&
      card(
        "Simulations",
        table(
          {
            "#": (one) => one.number,
            Path: (one) => one.path.join(" → "),
            Reward: (one) => score(one.reward) || "cut short",
            "Answer.wide": (one) => oneLine(one.answer),
          },
          simulations,
        ),
      ),
    lessons.length > 0 && card("Reflections", bullets("ol", lessons)),
  ];
}
