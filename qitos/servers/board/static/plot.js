// Each arm's score against its cost, with voting's curve.

function scoreAgainstCost(arms, voting) {
  const priced = voting
    ? voting.unit === "cost"
    : arms.every((arm) => arm.per_sample.cost != null) && arms.some((arm) => arm.per_sample.cost);
  const spent = (arm) => arm.per_sample[priced ? "cost" : "tokens"];
  const [width, height, left, top, bottom] = [Math.min(560, innerWidth - 60), 300, 46, 12, 44];
  const most = Math.max(...arms.map(spent)) * 1.15 || 1;
  const x = (value) => left + ((width - left - 16) * value) / most;
  const y = (share) => top + (height - top - bottom) * (1 - share);
  const labelled = [];
  const point = (arm) => {
    const [cx, cy] = [x(spent(arm)), y(arm.score)];
    const side = cx > width * 0.55 ? -1 : 1;
    let line = cy + (voting && arm.score < 0.95 ? -6 : voting ? 16 : 4); // Clear of the curves.
    const label = arm.name.length > 26 ? `${arm.name.slice(0, 10)}…${arm.name.slice(-15)}` : arm.name;
    const [from, to] = [cx, cx + side * (20 + 8 * label.length)].sort((a, b) => a - b);
    while (labelled.some(([a, b, level]) => a < to && from < b && Math.abs(level - line) < 14)) line += 14;
    labelled.push([from, to, line]);
    const crowd = arms.filter((one) => Math.abs(x(spent(one)) - cx) < 40 && Math.abs(y(one.score) - cy) < 20);
    const edge = side * Math.max(...crowd.map((one) => side * x(spent(one))));
    return svg(
      `g.point.${arm.hue}`,
      {},
      svg("title", {}, `${arm.name}: ${percent(arm.score)}`),
      svg("path", { d: `M${cx} ${y(arm.ci[0])}V${y(arm.ci[1])}m-4 0h8M${cx - 4} ${y(arm.ci[0])}h8` }),
      svg("circle", { cx, cy, r: 6 }),
      svg("text", { x: edge + 11 * side, y: line, "text-anchor": side > 0 ? "start" : "end" }, label),
    );
  };
  return svg(
    "svg.plot",
    { viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": "Score against cost" },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      svg("path.rule", { d: `M${left} ${y(share)}H${width}` }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, `${share * 100}%`),
    ]),
    ticks(most, width / 130).map((value) =>
      svg("text", { x: x(value), y: y(0) + 18, "text-anchor": "middle" }, (priced ? money : count)(value)),
    ),
    svg(
      "text",
      { x: (width + left) / 2, y: height - 4, "text-anchor": "middle" },
      priced ? "Cost per sample" : "Tokens per sample, since not all have a price",
    ),
    arms
      .filter((arm) => voting?.curves[arm.name])
      .map((arm) =>
        svg(
          `polyline.curve.${arm.hue}`,
          { points: voting.curves[arm.name].map((one) => `${x(one.spent)},${y(one.score)}`).join(" ") },
          svg("title", {}, `Voting with fewer samples of ${arm.name}`),
        ),
      ),
    arms.map(point),
  );
}
