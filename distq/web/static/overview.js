import { pauseButton } from "./actions.js";
import { get } from "./api.js";
import { allWaiting, causeLinks } from "./causes.js";
import { chart, periods } from "./chart.js";
import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { MEANINGS } from "./queues.js";
import { address } from "./route.js";
import { badge, card, heading, legend, table, withCode } from "./widgets.js";
import { noWorkloads } from "./workloads.js";

export const overview = {
  title: () => "Overview",
  load: () => get("overview"),
  head: ({ server }, data) =>
    heading(
      "Overview",
      data?.shadow ? "This partition only looks on at a hub, and changes nothing there." : "",
      server.allowsChanges && data && pauseButton({ name: `@${data.partition}`, paused: data.activity.paused }),
    ),
  body: ({ server }, data) => [
    problems(data.problems),
    tiles(data),
    whyWaiting(data),
    !server.simulated && h("div.columns", charts(data)),
    h("div.columns", { "data-key": "queue" }, depths(data), !server.simulated && processes(data.activity.processes)),
  ],
};

function problems(all) {
  const item = (problem) => {
    const { state: shownAs, cause, account } = problem;
    const link =
      (problem.workload && ["See why", address("workloads", problem.workload)]) ||
      (problem.queue && ["See the queue", address("queues", problem.queue)]) ||
      (problem.id === "failed" && ["See them", address("history", "", { failed: "true" })]) ||
      ((shownAs || cause || account) && ["See them", address("workloads", "", { shownAs, cause, account })]);
    return h(
      `li.notice.${problem.severity}`,
      h("div", h("strong", problem.text), " ", withCode(problem.advice)),
      link && h("a", { href: link[1] }, link[0]),
    );
  };
  const isWell = all.every((problem) => problem.severity === "note");
  const well = h("li.notice.well", h("div", h("strong", "Nothing is wrong.")));
  return h("ul.problems", { "aria-label": "What is wrong" }, isWell && well, all.map(item));
}

function tiles({ states, causes }) {
  if (!Object.keys(states).length) {
    return noWorkloads();
  }
  const tile = (tone, text, count, filter) =>
    h(`a.tile.${tone}`, { href: address("workloads", "", filter), "data-key": tone }, h("b", number(count)), h("span", text));
  return h(
    "div.tiles",
    tile("scheduled", "Scheduled", states.scheduled ?? 0, { shownAs: "scheduled" }),
    tile("waiting", "Waiting in all", allWaiting(causes), { cause: "any" }),
    states.deferred > 0 && tile("deferred", "Not due yet", states.deferred, { shownAs: "deferred" }),
  );
}

function whyWaiting({ causes, turnsFor, activity: { turns } }) {
  return (
    allWaiting(causes) > 0 &&
    card(
      "Why they wait",
      h("ul.rows", causeLinks(causes).map((link) => h("li", link))),
      turns.length > 0 && h("p", h("span.faint", `Next in turn${turnsFor ? ` for ${turnsFor}` : ""}: `), turns.join(", ")),
    )
  );
}

function charts({ samples, now }) {
  if (!samples.length) {
    const none = (title) => card(title, h("p.faint", "Nothing was scheduled in the last hour."));
    return [none("Throughput"), none("Waiting time")];
  }
  const all = periods(samples, now);
  const sum = (name) => all.reduce((total, period) => total + period[name], 0);
  const rate = (period) => (60 * period.scheduled) / period.seconds;
  const mean = (period) => period.waited / (period.scheduled || 1);
  const total = `${number(sum("scheduled"))} scheduled in the last ${duration(all[0].seconds * all.length)}`;
  const average = `${duration(sum("waited") / (sum("scheduled") || 1))} on average, until scheduled`;
  return [
    card(
      "Throughput",
      h("p.faint", total),
      chart(all, [["used", rate]], {
        format: (n) => n.toLocaleString("en-US", { notation: "compact" }),
        describe: (period) => `${number(period.scheduled)} scheduled`,
        summary: total,
      }),
      legend([["used", "Workloads a minute"]]),
    ),
    card(
      "Waiting time",
      h("p.faint", average),
      chart(all, [["asked", (period) => period.longest], ["used", mean]], {
        format: duration,
        describe: (period) => `${duration(mean(period))} on average, ${duration(period.longest)} at most`,
        summary: average,
      }),
      legend([["used", "Mean"], ["asked", "Longest"]]),
    ),
  ];
}

function depths({ activity: { depth, undelivered, oldestSeconds } }) {
  const figures = [
    ["Ready", number(depth.ready), MEANINGS.ready],
    ["Leased", number(depth.leased), MEANINGS.leased],
    depth.backoff > 0 && ["Backing off", number(depth.backoff), MEANINGS.backoff],
    depth.parked > 0 && ["Parked", number(depth.parked), MEANINGS.parked],
    depth.dead > 0 && ["Dead", number(depth.dead), MEANINGS.dead],
    undelivered > 0 && ["Undelivered", number(undelivered), "decided, and yet to be written to the hub"],
    depth.ready > 0 && ["Oldest ready", duration(oldestSeconds), "how far the workers are behind"],
  ];
  const item = ([name, figure, meaning]) => h("li", h("span", name, h("span.faint", `: ${meaning}`)), h("b", figure));
  return card(
    "The scheduler's queue",
    h("p.faint", "Keys that distq's own workers have to look at. Most work that waits needs none."),
    h("ul.rows", figures.filter(Boolean).map(item)),
  );
}

function processes(all) {
  const role = (each) => [each.role, each.leading && [" ", badge("leading")], each.stalled && [" ", badge("stalled")]];
  const columns = [
    ["Process", (each) => h("span.key", each.name), "first"],
    ["Role", role],
    ["Cycles", (each) => number(each.cycles), "number"],
  ];
  return card("Processes", all.length ? table(columns, all, (each) => each.name) : h("p.faint", "None is running."));
}
