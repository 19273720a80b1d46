// The values of a label, such as customers: the list, and one of them.

import { pauseWorkButton, resumeWorkButton } from "./actions.js";
import { get, getSeldom, pick } from "./api.js";
import { h } from "./dom.js";
import { duration, number, time } from "./format.js";
import { endsTable } from "./history.js";
import { notes } from "./limits.js";
import { address, encodeKey } from "./route.js";
import { activityCharts, meanWait, used } from "./usage.js";
import * as w from "./widgets.js";

const BAR_NAMES = { pods: "count" };
const BARS_IN_LIST = 3;
const ENDS_SHOWN = 10;

export const tenants = {
  title: () => "Tenants",
  load: ({ params }) => get("tenants", pick(params, "by", "search", "paused")),
  head: (_, page) => [
    w.heading("Tenants", "Those that have work, limits of their own or a pause. The largest backlog comes first."),
    w.filters(
      w.textFilter("search", "Search", "A part of its name"),
      page?.labels.length > 1 && w.choiceFilter("by", "Label", page.labels.slice(1), page.labels[0]),
    ),
    w.tabs("Pauses", [["All", { paused: "" }], ["Paused", { paused: "true" }]]),
  ],
  body({ params }, page) {
    if (!page.total) return nothing(params, page.by);
    const bars = (row) => row.limits.flatMap((limit) => limit.bars).sort((a, b) => b.fullness - a.fullness);
    const columns = [
      ["Tenant", (row) => [w.tenantLink(row.label, row.value), " ", pauseBadge(row), row.plan && h("div.faint", `Its own: ${planText(row.plan)}`)], "first"],
      ["Limits", (row) => w.usageBars(bars(row).slice(0, BARS_IN_LIST), { names: BAR_NAMES }), "wide"],
      ["Waiting", (row) => number(row.waiting), "number"],
      ["Running", (row) => number(row.running), "number"],
      ["Oldest wait", (row) => duration(row.oldestWaitSeconds), "number"],
    ];
    return [h("div.card.flush", w.table(columns, page.items, (row) => row.value)), w.pager(page, "tenants")];
  },
};

function nothing({ search, paused }, label) {
  if (paused) return w.empty("No such tenant is paused", "A tenant's own page can pause it, and so can `distq pause`.");
  if (!search) return w.empty("No tenants yet", `Give jobs a label, as in \`distq.labels(${label}=42)\`.`);
  const own = h("a", { href: address("tenants", `${label}=${search.trim()}`) }, `${label}=${search.trim()}`);
  return h("div.empty", h("h2", "No tenant matches"), h("p", "An idle tenant is not listed, but has a page: ", own));
}

const isPaused = ({ pauses }) => pauses.some((pause) => !pause.isPartial);

const pauseBadge = (row) => row.pauses.length > 0 && h("span.badge.paused", isPaused(row) ? "paused" : "partly paused");

function planText({ count, requests = {}, rate = [], rates = {}, maxWaiting, weight, throttle }) {
  const parts = [
    count != null && `${number(count)} at once`,
    ...Object.entries(requests).map(([resource, amount]) => `${amount} ${resource}`),
    ...[rate].flat().map((each) => `${each} starts`),
    ...Object.entries(rates).map(([unit, each]) => `${[each].flat().join(" and ")} ${unit}`),
    maxWaiting && `at most ${number(maxWaiting)} waiting`,
    weight > 1 && `a weight of ${number(weight)}`,
  ];
  return `${parts.filter(Boolean).join(", ") || "nothing"}${throttle ? `, in the throttle ${throttle}` : ""}`;
}

export const tenant = {
  title: ({ key }) => key,
  async load({ key: label }) {
    const row = await get(`tenants/${encodeKey(label)}`);
    const [ends, month, outlook] = await Promise.all([
      get("ended-jobs", { label, limit: ENDS_SHOWN }),
      getSeldom("activity", { period: "month", label }),
      row.waiting > 0 && get("forecast", { labelSelector: row.selector }),
    ]);
    return { ...row, ends: ends.items, month, outlook };
  },
  head: ({ key, server }, data) => [
    w.back("tenants", "Tenants"),
    w.heading(h("span.key", key), "", server.allowsChanges && data && !isPaused(data) && pauseWorkButton(data.selector)),
  ],
  body: ({ key, server }, data) => [
    data.pauses.map((pause) => pauseNotice(pause, server)),
    h("div.columns", backlog(key, data), limits(data)),
    usage(data.month),
    h("div.columns", { "data-key": "month" }, activityCharts(data.month)),
    recent(key, data.ends),
  ],
};

function pauseNotice({ selector, since }, server) {
  const text = h("div", h("strong", `Work with ${selector} is paused.`), ` None of it has started since ${time(since)}.`);
  return h("div.notice.warning", { "data-key": selector }, text, server.allowsChanges && resumeWorkButton(selector));
}

function backlog(label, { outlook, ...row }) {
  return w.card(
    "Its work now",
    w.facts([
      ["Waiting", number(row.waiting)],
      ["Running", number(row.running)],
      ["Oldest wait", duration(row.oldestWaitSeconds)],
    ]),
    outlook && w.forecast("Its backlog is expected to have ended", outlook.endsInSeconds, outlook.endsInRange, outlook.noForecast),
    row.oldest && h("p", w.workloadLink(row.oldest), " has waited longest."),
    h("p", h("a", { href: address("workloads", "", { label }) }, "See its workloads")),
  );
}

function limits({ plan, limits: all }) {
  const item = (limit) =>
    h(
      "div.holder",
      { "data-key": limit.key },
      h("a.key", { href: address("limits", "", { search: limit.name }) }, limit.key),
      w.usageBars(limit.bars, { names: BAR_NAMES }),
      notes(limit),
    );
  return w.card(
    "Its limits",
    plan && h("p", `Its own: ${planText(plan)}.`),
    all.length ? all.map(item) : h("p.faint", "No throttle has limits for this tenant in particular."),
  );
}

const usage = ({ total, steps }) =>
  total.count > 0 &&
  w.card(
    `Usage in the last ${steps.length} days`,
    w.facts([
      ["Ended", number(total.count)],
      ["Failed", number(total.failed)],
      ["Mean wait", duration(meanWait(total))],
      ["Ran in all", duration(total.ranSeconds)],
    ]),
    h("div", used(total)),
  );

const recent = (label, ends) =>
  ends.length > 0 &&
  w.card("Recent history", endsTable(ends), h("p", h("a", { href: address("history", "", { label }) }, "See all of its history")));
