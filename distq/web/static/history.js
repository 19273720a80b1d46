// The tasks that have ended.

import { requeueButton, selectColumn, selection, selectionBar } from "./actions.js";
import { get, pick } from "./api.js";
import { h } from "./dom.js";
import { amounts, duration, time } from "./format.js";
import { address, withParams } from "./route.js";
import * as w from "./widgets.js";

const FILTERS = ["labelSelector", "label", "since"];

/** The records, the charts and the usage are three pages under one heading. */
export function historyHead({ key, params }) {
  const tab = (text, own, failed = "") => {
    const href = own === key ? withParams({ failed }) : address("history", own, { failed });
    return w.tab(text, href, own === key && failed === (params.failed ?? ""));
  };
  return [
    w.heading("History", "The jobs, Celery tasks and permits that have ended: how long each waited, for what, and what it used."),
    h("nav.tabs", { "aria-label": "Views" }, tab("All", ""), tab("Failed", "", "true"), tab("Charts", "charts"), tab("Usage", "usage")),
  ];
}

export const records = {
  title: () => "History",
  load: ({ params }) => get("ended-jobs", { ...pick(params, "failed", ...FILTERS), key: params.search }),
  head: (context) => [
    historyHead(context),
    w.filters(
      w.textFilter("search", "Search", "A job's whole id, or its key"),
      w.textFilter("labelSelector", "Labels", "customer=acme"),
      w.textFilter("since", "Since", "2h, 7d, or a date in UTC"),
    ),
    context.params.label && w.removableFilter("label", context.params.label),
  ],
  body: listOfEnds,
};

function listOfEnds({ server, params }, page) {
  if (!page.items.length) return [nothing(params, page), w.pager(page, "records")];
  const ends = Object.fromEntries(page.items.filter(canRequeue).map((end) => [end.key, end.id]));
  for (const key of selection) if (!(key in ends)) selection.delete(key);
  return [
    h("div.card.flush", endsTable(page.items, server.allowsChanges && selectColumn(Object.keys(ends), canRequeue))),
    w.pager(page, "records"),
    selectionBar((keys) => requeueButton(keys, keys.map((key) => ends[key]))),
  ];
}

function nothing(params, page) {
  if (page.continue) return w.empty("None so far", "The search has looked at a part of the records, and goes on with the next page.");
  if (params.search || FILTERS.some((name) => params[name])) {
    return w.empty("No record matches", "An id must be given whole. Only the latest records are kept, as the setting `history_size` says.");
  }
  return w.empty(params.failed ? "No job has failed" : "No job has ended yet", "Jobs of a `distq.Queue` or of `distq.submit` appear here.");
}

/** A later run has taken the place of an end that is not the latest. With no status, nothing is left to run. */
export const canRequeue = (end) => end.isLatest && end.status !== "";

export function endsTable(ends, firstColumn) {
  const withLabel = (label) => address("history", "", { label });
  const job = (end) => [w.workloadLink(end.key), h("div.faint", end.description || end.function), w.labels(end.labels, 3, withLabel), errorOf(end)];
  const columns = [
    firstColumn,
    ["Job", job, "first"],
    ["Outcome", (end) => [w.badge(end.outcome), " ", !end.isLatest && h("div.faint", "requeued since")]],
    ["Waited", (end) => [h("div", duration(end.waitedSeconds)), end.waitedFor && h("div.faint", "for ", breakable(cause(end.waitedFor)))], "detailed"],
    ["Ran", (end) => [h("div", duration(end.ranSeconds)), h("div.faint", amounts(end.resources))], "detailed"],
    ["Ended", (end) => time(end.at), "moment"],
  ];
  return w.table(columns, ends, (end) => end.id);
}

/** The row's labels tell which value of a throttle's label it was, so that part is left out. */
function cause(account) {
  const [kind, ...parts] = account.split("/");
  if (kind === "Workers") return `a worker on ${parts.join("/")}`;
  if (!parts.length) return { Pause: "the end of a pause", Pool: "room on a pool" }[kind] ?? kind;
  return [kind, ...parts.slice(0, { Throttle: 2, ClusterThrottle: 1 }[kind])].join("/");
}

const breakable = (key) => key.split(/(?<=\/)/).map((part) => [part, h("wbr")]);

function errorOf({ errorLine, error }) {
  if (error === errorLine) return errorLine && h("div.refusal", errorLine);
  return h("details", h("summary", errorLine), h("pre", { tabindex: 0 }, error));
}
