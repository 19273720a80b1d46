import { pauseButton } from "./actions.js";
import { get } from "./api.js";
import { chart, periods } from "./chart.js";
import { h } from "./dom.js";
import { capitalized, duration, number } from "./format.js";
import { address } from "./route.js";
import { badge, card, facts, heading, legend, table, withCode } from "./widgets.js";
import { noWorkloads, STATES } from "./workloads.js";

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
    !server.simulated && h("div.columns", charts(data)),
    h("div.columns", { "data-key": "queue" }, depths(data), !server.simulated && processes(data.activity.processes)),
  ],
};

function problems(all) {
  const item = (problem) => {
    const link =
      (problem.workload && ["See why", address("workloads", problem.workload)]) ||
      (problem.queue && ["See the queue", address("queues", problem.queue)]) ||
      (problem.state && ["See them", address("workloads", "", { shownAs: problem.state })]);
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

function tiles({ states }) {
  if (!Object.keys(states).length) {
    return noWorkloads();
  }
  const tile = (state) =>
    h(
      `a.tile.${state}`,
      { href: address("workloads", "", { shownAs: state }), "data-key": state },
      h("b", number(states[state] ?? 0)),
      h("span", capitalized(state)),
    );
  const always = ["scheduled", "throttled", "waiting", "pending"];
  return h("div.tiles", STATES.filter((state) => states[state] || always.includes(state)).map(tile));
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

function depths({ activity, waiters, longestWaitSeconds }) {
  const { depth } = activity;
  return card(
    "The scheduler's queue",
    facts([
      ["Ready", number(depth.ready)],
      ["Leased", number(depth.leased)],
      ["Backing off", number(depth.backoff)],
      ["Parked", number(depth.parked)],
      ["Dead", number(depth.dead)],
      ["Undelivered", number(activity.undelivered)],
      ["Oldest ready", duration(activity.oldestSeconds)],
      ["In line", number(waiters)],
      ["Longest wait", duration(waiters ? longestWaitSeconds : null)],
    ]),
    activity.turns.length > 0 && h("p", h("span.faint", "Next in turn: "), activity.turns.join(", ")),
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
