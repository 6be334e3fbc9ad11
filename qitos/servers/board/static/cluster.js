// Pools, queues and the latest failed jobs.

const HOLDS = { model: "Jobs that call models", code: "Jobs that run code", runs: "Detached runs" };

function clusterTables({ address: where, pools, queues, failures }) {
  const served = new Set(pools.filter((pool) => pool.processes).flatMap((pool) => pool.kinds));
  const sum = (rows, name) => count(rows.reduce((total, row) => total + row[name], 0));
  return [
    h("", h(".title", h("h1", where)),
      facts({ Processes: sum(pools, "processes"), "Busy slots": `${sum(pools, "busy")} of ${sum(pools, "slots")}`, Queued: sum(queues, "depth") })),
    card("Pools", pools.length ? table({
      "Pool.wide": (pool) => [h(".gist", h("b", pool.name)), h(".gist.muted", pool.kinds.join(", "))],
      "Hosts.number.minor": (pool) => pool.hosts,
      "Processes.number": (pool) => [
        pool.processes === pool.wanted ? pool.processes : `${pool.processes} of ${pool.wanted}`,
        pool.draining > 0 && h(".muted", `${pool.draining} draining`)],
      "Busy slots.number": (pool) => h("span.score", `${count(pool.busy)} of ${count(pool.slots)}`, meter(pool.busy / (pool.slots || 1))),
      "Restarts.number.minor": (pool) => pool.restarts,
    }, pools) : empty("No workers", "Start some with ", h("code", "qitos worker"), ".")),
    card("Queues", table({
      "Queue.wide": (queue) => [
        h(".gist", h("b", queue.name), " ", queue.depth > 0 && !served.has(queue.kind) && chip("nobody serves it", "bad")),
        h(".gist.muted", HOLDS[queue.kind], queue.bulk && ", for evaluations")],
      "Queued.number": (queue) => count(queue.depth),
      "Running.number": (queue) => count(queue.running),
      "Longest wait.number.minor": (queue) => (queue.depth ? duration(queue.oldest_wait) : "–"),
      "Failed.number.minor": (queue) => count(queue.failed),
    }, queues)),
    failures.length > 0 && card("Latest failures", failures.map((one) =>
      field([when(Date.parse(one.at) / 1000), ` · ${one.queue}`], prose(one.error)))),
  ];
}

function clusterView(visit) {
  const page = h(".stack");
  visit.poll(() => api(["cluster"]), (status) => {
    redraw(page, status, () => (status.address ? clusterTables(status) : card(null,
      empty("No cluster was given", "An embedded cluster is private to its command. To see a shared one, start ", h("code", "qitos board --redis URL"), "."))));
  });
  return page;
}
