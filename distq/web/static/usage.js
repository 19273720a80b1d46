// What the ended tasks add up to: charts for a day and a month, and each tenant's usage.

import { saveButton } from "./actions.js";
import { getSeldom, pick } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { amounts, compact, day, duration, hour, number } from "./format.js";
import { historyHead } from "./history.js";
import * as w from "./widgets.js";

const DAY_SECONDS = 86400;
const MONTH = "29d"; // With today, these are the 30 days of the charts.

export const charts = {
  title: () => "Charts",
  load: () => Promise.all(["day", "month"].map((period) => getSeldom("activity", { period }))),
  head: historyHead,
  body: (_, activities) => activities.map((activity) => h("div.columns", activityCharts(activity))),
};

export const meanWait = (sums) => (sums.count ? sums.waitedSeconds / sums.count : null);

export function activityCharts({ stepSeconds, steps, total }) {
  const isDaily = stepSeconds === DAY_SECONDS;
  const period = `the last ${steps.length} ${isDaily ? "days" : "hours"}`;
  const [ended, waited] = [`Ended in ${period}`, `Waits in ${period}`];
  if (!total.count) return w.card(ended, h("p.faint", "No task has ended in that time."));
  const all = steps.map((step) => ({ ...step, start: step.at }));
  const when = isDaily ? day : hour;
  const each = isDaily ? "each day in UTC" : "each hour";
  const ends = (sums) => `${number(sums.count)} ended, of which ${number(sums.failed)} failed`;
  const waits = (sums) => `${duration(meanWait(sums))} on average`;
  const card = (title, series, format, describe, legend) =>
    w.card(title, h("p.faint", describe(total)), chart(all, series, { format, describe, when, summary: describe(total) }), w.legend(legend));
  return [
    card(ended, [["used", (step) => step.count], ["lost", (step) => step.failed]], compact, ends, [["used", `Ended, ${each}`], ["lost", "Failed"]]),
    card(waited, [["used", (step) => meanWait(step) ?? 0]], duration, waits, [["used", `Mean wait, ${each}`]]),
  ];
}

export const usage = {
  title: () => "Usage",
  async load({ params }) {
    const by = params.by?.trim() || (await getSeldom("tenants", { limit: 1 })).by;
    const period = { by, since: params.since || MONTH, until: params.until };
    return { ...(await getSeldom("usage", { ...pick(params, "search"), ...period })), period };
  },
  head: (context, page) => [
    historyHead(context),
    w.filters(
      w.textFilter("search", "Search", "A part of a tenant's name"),
      w.textFilter("by", "Label", page?.period.by ?? ""),
      w.textFilter("since", "Since", "The last 30 days"),
      w.textFilter("until", "Until", "Today"),
    ),
  ],
  body({ params }, { period, warning, ...page }) {
    if (!page.total && params.search) return w.empty("No tenant matches", "Try a part of its name.");
    if (!page.total) return w.empty("No usage", `No task with the label ${period.by} has ended in that time.`);
    const columns = [
      [period.by, (row) => (row.value === null ? h("span.faint", "All others") : w.tenantLink(period.by, row.value)), "first"],
      ["Ended", (row) => number(row.count), "number"],
      ["Failed", (row) => number(row.failed), "number"],
      ["Mean wait", (row) => duration(meanWait(row)), "number"],
      ["Ran in all", (row) => duration(row.ranSeconds), "number"],
      ["Used", used, "wide"],
    ];
    const about = h("p.faint", "Days are whole, and in UTC. The CSV has a row for each day and each tenant, whatever the search.");
    return [
      warning && h("div.notice.warning", `Note that ${warning}.`),
      h("div.heading", about, saveButton("Download CSV", "usage.csv", period)),
      h("div.card.flush", w.table(columns, page.items, (row) => JSON.stringify(row.value))),
      w.pager(page, "tenants"),
    ];
  },
};

export function used({ resources, resourceSeconds }) {
  const hours = Object.fromEntries(Object.entries(resourceSeconds).map(([name, seconds]) => [name, seconds / 3600]));
  const line = (title, text) => text && h("div", h("span.faint", title), text);
  return [line("Added up: ", amounts(resources)), line("Resource-hours: ", amounts(hours))];
}
