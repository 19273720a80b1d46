import { cancelButton, priorityButton, selectColumn, selectionBar } from "./actions.js";
import { get, pick } from "./api.js";
import { CAUSES } from "./causes.js";
import { h } from "./dom.js";
import { capitalized, duration } from "./format.js";
import { address, withParams } from "./route.js";
import * as w from "./widgets.js";

export const STATES = ["scheduled", "throttled", "waiting", "pending", "deferred", "partial", "unschedulable", "misconfigured"];
const FILTERS = ["state", "shownAs", "search", "kind", "namespace", "labelSelector", "label", "cause", "account"];

export const workloads = {
  title: () => "Workloads",
  load: ({ params }) => get("workloads", pick(params, ...FILTERS)),
  head: ({ params }, data) => [
    w.heading("Workloads", "Choose one to see why it is where it is."),
    w.filters(
      w.textFilter("search", "Search", "A key, or a label's value"),
      w.textFilter("labelSelector", "Labels", "team=ml, tier in (web, db)"),
      w.choiceFilter("kind", "Kind", data?.kinds ?? []),
      w.choiceFilter("namespace", "Namespace", data?.namespaces ?? []),
    ),
    ["label", "state"].map((name) => params[name] && w.removableFilter(name, params[name])),
    params.cause && w.removableFilter("cause", capitalized(CAUSES[params.cause] ?? params.cause)),
    params.account && w.removableFilter("account", `Holding or waiting for ${params.account}`),
    data && stateTabs(data.states, params.shownAs),
  ],
  body({ server, params }, page) {
    if (page.ended.length) return ended(page.ended);
    if (!page.total) return nothing(FILTERS.some((name) => params[name]));
    const columns = [
      server.allowsChanges && selectColumn(page.items.map((row) => row.key)),
      ["Workload", (row) => [w.workloadLink(row.key), w.labels(row.labels, 3)], "first"],
      ["State", (row) => w.badge(row.shownAs)],
      ["Where, or why not", whereOrWhy, "wide"],
      ["Priority", (row) => String(row.priority), "number"],
      ["Waited", (row) => (row.waitedSeconds ? duration(row.waitedSeconds) : ""), "number"],
    ];
    return [
      h("div.card.flush", w.table(columns, page.items, (row) => row.key)),
      w.pager(page, "workloads"),
      selectionBar((keys) => [priorityButton(keys), cancelButton(keys)]),
    ];
  },
};

export const whereOrWhy = (row) => [
  row.clusters.length > 0 && h("div", h("span.faint", "on "), w.placedOn(row)),
  row.message && h("div.faint", row.message),
];

function stateTabs(counts, chosen) {
  const total = Object.values(counts).reduce((sum, each) => sum + each, 0);
  const shown = STATES.filter((state) => counts[state] || state === chosen);
  const own = shown.map((state) => [capitalized(state), { shownAs: state }, counts[state] ?? 0]);
  return w.tabs("States", [["All", { shownAs: "" }, total], ...own]);
}

export const noWorkloads = () =>
  w.empty("No workloads yet", "Add some with `distq apply FILES`, or enqueue RQ jobs on a `distq.Queue`.");

const ended = (keys) =>
  h("div.empty", h("h2", "That job has ended"), h("p", "See what became of ", w.joined(keys.map(w.workloadLink)), "."));

function nothing(isFiltered) {
  if (!isFiltered) {
    return noWorkloads();
  }
  return h("div.empty", h("h2", "No workload matches"), h("p", h("a", { href: address("workloads") }, "Clear the filters")));
}
