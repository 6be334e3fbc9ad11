// Pools, their sizes, queues and the latest failed jobs.

const HOLDS = { model: "Jobs that call models", code: "Jobs that run code", runs: "Detached runs" };

function poolTables({ address: where, pools, queues }) {
  const sum = (rows, name) => count(rows.reduce((total, row) => total + row[name], 0));
  return [
    h(
      ".stack",
      h(".title", h("h1", where)),
      facts({
        Processes: sum(pools, "processes"),
        "Busy slots": `${sum(pools, "busy")} of ${sum(pools, "slots")}`,
        Queued: sum(queues, "depth"),
      }),
    ),
    card(
      "Pools",
      pools.length
        ? table(
            {
              "Pool.wide": (pool) => [h(".gist", h("b", pool.name)), h(".gist.muted", pool.kinds.join(", "))],
              "Hosts.number.minor": (pool) => pool.hosts,
              "Processes.number": (pool) => [
                pool.processes === pool.wanted ? pool.processes : `${pool.processes} of ${pool.wanted}`,
                pool.scaled_to != null && h(".muted", `resized to ${pool.scaled_to}`),
                pool.draining > 0 && h(".muted", `${pool.draining} draining`),
              ],
              "Busy slots.number": (pool) =>
                h("span.score", `${count(pool.busy)} of ${count(pool.slots)}`, meter(pool.busy / (pool.slots || 1))),
              "Restarts.number.minor": (pool) => pool.restarts,
            },
            pools,
          )
        : empty("No workers", "Start some with ", h("code", "qitos worker"), "."),
    ),
  ];
}

function queueTables({ pools, queues, failures }) {
  const served = new Set(pools.filter((pool) => pool.processes).flatMap((pool) => pool.kinds));
  return [
    card(
      "Queues",
      table(
        {
          "Queue.wide": (queue) => [
            h(
              ".gist",
              h("b", queue.name),
              " ",
              queue.depth > 0 && !served.has(queue.kind) && chip("nobody serves it", "bad"),
            ),
            h(".gist.muted", HOLDS[queue.kind], queue.bulk && ", for evaluations"),
          ],
          "Queued.number": (queue) => count(queue.depth),
          "Running.number": (queue) => count(queue.running),
          "Longest wait.number.minor": (queue) => (queue.depth ? duration(queue.oldest_wait) : "–"),
          "Failed.number.minor": (queue) => count(queue.failed),
        },
        queues,
      ),
    ),
    failures.length > 0 &&
      card(
        "Latest failures",
        failures.map((one) => field([when(Date.parse(one.at) / 1000), ` · ${one.queue}`], prose(one.error))),
      ),
  ];
}

function resizer(pool, visit) {
  const resize = async (processes) => {
    await post(["pools", pool.name], { processes });
    visit.refresh();
    return processes == null
      ? "Each host follows its own flags again."
      : `Resizing to ${processes}. Processes that leave finish their jobs first.`;
  };
  const size = set(h("input"), {
    type: "number",
    name: "processes",
    min: 0,
    required: "",
    value: pool.wanted,
    "aria-label": `Processes of ${pool.name}`,
  });
  const automatic = set(h("button.button", "Automatic"), {
    name: "automatic",
    formnovalidate: "",
    title: "As each host's own flags say",
  });
  return form(".resizer", [h("b", pool.name), size], ["Resize", automatic], (given, by) =>
    resize(by === automatic ? null : given.processes),
  );
}

function clusterView(visit) {
  const [pools, sizes, queues] = [h(".stack"), h(""), h(".stack")];
  visit.poll(
    () => api(["cluster"]),
    (status) => {
      if (!status.address) {
        const advice =
          "An embedded cluster is private to its command. To see a shared one, start `qitos board --redis URL`.";
        return redraw(pools, status, () => card(null, empty("No cluster was given", sentence(advice))));
      }
      // Only a supervisor can start processes.
      const supervised = board.read_only ? [] : status.pools.filter((pool) => pool.hosts);
      redraw(pools, status, () => poolTables(status));
      redraw(
        sizes,
        supervised.map((pool) => pool.name),
        () =>
          supervised.length > 0 &&
          card(
            ["Resize a pool", h("span.muted", "Processes over all its hosts")],
            supervised.map((pool) => resizer(pool, visit)),
          ),
      );
      redraw(queues, status, () => queueTables(status));
    },
  );
  return h(".stack", pools, sizes, queues);
}
