// Throttles, their values and shares; and pools and clusters.

import { get, pick } from "./api.js";
import { allWaiting, causeLinks } from "./causes.js";
import { h } from "./dom.js";
import { count, duration, number, time } from "./format.js";
import { address } from "./route.js";
import * as w from "./widgets.js";

export const limits = {
  title: ({ key }) => key || "Limits",
  load: ({ key, params }) => get("limits", { ...pick(params, "search"), throttle: key }),
  head: ({ key }) => [
    key && w.back("limits", "Limits"),
    key
      ? w.heading(h("span.key", key), "Each value of its label has these limits to itself. The fullest come first.")
      : w.heading("Limits", "Throttles, customers, rates, windows and shares. The fullest come first."),
    w.filters(w.textFilter("search", "Search", key ? "A value" : "A throttle, a customer or a share")),
  ],
  body({ key, params }, page) {
    if (!page.total && params.search) return w.empty("No limit matches", "A customer has one only while it runs or waits.");
    if (!page.total && key) return w.empty("No value is active", "One appears when a workload with it runs or waits.");
    if (!page.total) return w.empty("No limits", "Apply a Throttle or a ClusterQueue, or use `distq.throttle` or `distq.share`.");
    const columns = [
      ["Limit", (row) => [limitName(row, Boolean(key)), notes(row)], "first"],
      ["Usage", (row) => w.usageBars(row.bars, { withWaiting: true, names: { pods: "count" } }), "bars"],
      ["Waiting", (row) => number(row.waiting), "number"],
    ];
    return [
      w.legend([["used", "Used"], ["full", "At its limit"], ["borrowed", "Borrowed"], ["asked", "Asked for by those who wait"]]),
      h("div.card.flush", w.table(columns, page.items, (row) => row.name)),
      w.pager(page, key ? "values" : "limits"),
    ];
  },
};

function limitName(row, isWithin) {
  if (row.values !== null) return h("a.key", { href: address("limits", row.key) }, row.key);
  const text = row.type !== "value" ? row.key : isWithin ? `${row.per}=${row.value}` : row.name;
  return h("a.key", { href: address("workloads", "", { account: row.account }) }, text);
}

export function notes({ type, per, values, rate, rates, backOffSeconds, share, windows, cohort, problem }) {
  const until = windows?.changeAt ? ` until ${time(Date.parse(windows.changeAt) / 1000, "short")}` : "";
  const texts = [
    values !== null && `For each ${per}. ${values ? `The bars show the fullest of ${number(values)}` : "None is active"}`,
    type === "share" && (cohort ? `A share in the cohort ${cohort}` : "A share"),
    share != null && `Is guaranteed ${Math.round(100 * share)}% of the rates`,
    ...[rate, ...rates].filter(Boolean).map((each) => {
      const spent = share != null ? `, of which it has used ${number(each.used ?? each.admitted)}` : "";
      const debt = each.debt ? `, with a debt of ${number(each.debt)}` : "";
      return `A rate of ${each.limit}${spent}${debt}${each.nextInSeconds ? `, which next has room in ${duration(each.nextInSeconds)}` : ""}`;
    }),
    backOffSeconds && `Backing off for ${duration(backOffSeconds)}`,
    windows && type !== "value" && (windows.open.length ? `In the window ${windows.open.join(" and ")}${until}` : `Outside its windows${until}`),
  ];
  return [texts.filter(Boolean).map((text) => h("div.faint", text)), problem && h("div.refusal", `It admits nothing: ${problem}`)];
}

export const clusters = {
  title: () => "Pools and clusters",
  load: ({ params }) => get("clusters", pick(params, "search")),
  head: () => [
    w.heading("Pools and clusters", "Where work runs. The fullest come first."),
    w.filters(w.textFilter("search", "Search", "A name or a kind")),
  ],
  body({ params }, page) {
    if (!page.total && params.search) return w.empty("None matches", "Try a part of its name.");
    if (!page.total) return w.empty("No pools or clusters", "Declare an RQ queue's room with `distq.pool`, or apply a hub's clusters.");
    const columns = [
      ["Name", (row) => [h("span.key", row.key), w.labels(row.labels, 4, false)], "first"],
      ["Usage", (row) => w.usageBars(row.bars), "bars"],
      ["Workloads", (row) => number(row.workloads), "number"],
      ["Waiting for it", (row) => number(row.waiting), "number"],
      page.items.some((row) => row.queue !== null) && ["Workers", workers, "number"],
    ];
    return [
      allWaiting(page.causes) > 0 && h("div.notice.note", h("div", "Of all workloads: ", w.joined(causeLinks(page.causes)), ".")),
      h("div.card.flush", w.table(columns, page.items, (row) => row.key)),
      w.pager(page, "pools and clusters"),
    ];
  },
};

function workers(row) {
  if (row.queue === null) return "";
  const own = row.workers ? h("div", `${count(row.workers, "worker")}, ${number(row.busyWorkers)} busy`) : h("div.refusal", "None");
  return [own, h("div.faint", `on the queue ${row.queue}`)];
}
