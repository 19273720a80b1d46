// Programs' own queues, and the partitions'.

import { pauseButton, reviveButton, selectColumn, selectionBar } from "./actions.js";
import { get, pick } from "./api.js";
import { h } from "./dom.js";
import { capitalized, duration, number } from "./format.js";
import { address, encodeKey, withParams } from "./route.js";
import * as w from "./widgets.js";

const MOST_KEYS = 1000;
// Each state, in the order of interest, with what its time means.
const TIMES = {
  dead: "Dead for",
  leased: "Lease left",
  ready: "Waited",
  backoff: "Ready in",
  parked: "Ready in",
  waiting: "Waited",
  delayed: "Ready in",
};

export const MEANINGS = {
  ready: "for the next worker to take",
  leased: "in a worker's hands",
  backoff: "failed, and tried again after a pause",
  parked: "put aside until something changes",
  waiting: "held until the rest of its unit has come",
  delayed: "not due yet",
  dead: "given up on, until they are revived",
};
// The keys of a partition's own queue that stand for no single workload.
const CONTROL_KEYS = {
  Line: "distq's own key. It has a worker offer freed room to those who wait in line.",
  Jobs: "distq's own key. It has a worker check on RQ's workers, and on the jobs of any that died.",
  Gang: "A gang, whose members are decided together.",
  PodGroup: "A gang, whose members are decided together.",
};

export const queues = {
  title: () => "Queues",
  load: ({ params }) => get("queues", pick(params, "search")),
  head: () => [
    w.heading("Queues", "Every queue on this Redis. Those that start with @ are partitions' own."),
    w.filters(w.textFilter("search", "Search", "A name")),
  ],
  body({ params }, page) {
    if (!page.total && params.search) return w.empty("No queue matches", "Try a part of its name.");
    if (!page.total) return w.empty("No queues", "A `WorkQueue`, `SchedulingQueue` or `BinderQueue` appears with its first key.");
    const name = (row) => [h("a.key", { href: address("queues", row.name) }, row.name), row.paused && [" ", w.badge("paused")]];
    const depth = (state) => (row) => {
      const kind = row.depth[state] ? state === "dead" && "refusal" : "faint";
      return h("span", { class: kind }, number(row.depth[state]));
    };
    const columns = [
      ["Queue", name, "first"],
      ...Object.keys(page.items[0]?.depth ?? {}).map((state) => [capitalized(state), depth(state), "number"]),
      ["Oldest", (row) => duration(row.oldestSeconds), "number"],
    ];
    return [h("div.card.flush", w.table(columns, page.items, (row) => row.name)), w.pager(page, "queues"), meanings()];
  },
};

const meanings = () =>
  h("p.faint", "The figures count keys. ", Object.entries(MEANINGS).map(([state, text]) => `${capitalized(state)}: ${text}. `));

export const queue = {
  title: ({ key }) => key,
  load: ({ key, params }) => get(`queues/${encodeKey(key)}`, { limit: params.limit }),
  head: ({ key, server }, data) => [
    w.back("queues", "Queues"),
    w.heading(h("span.key", key), "", server.allowsChanges && data && [data.depth.dead > 0 && reviveButton(key), pauseButton(data)]),
  ],
  body(context, data) {
    const depths = Object.entries(data.depth).map(([state, depth]) => [capitalized(state), number(depth)]);
    const states = Object.keys(TIMES).filter((state) => data.keys[state]);
    return [
      data.paused && h("div.notice.warning", "It is paused, and hands out no keys."),
      h("div.card", w.facts([...depths, ["Oldest", duration(data.oldestSeconds)], ["Leader", data.leader ?? "None"]])),
      states.length ? states.map((state) => keysIn(state, data, context)) : w.empty("It is empty", "Keys appear here as they are added."),
      selectionBar((keys) => reviveButton(data.name, keys)),
    ];
  },
};

function keysIn(state, { name, keys, depth }, { server }) {
  const rows = keys[state];
  const partition = server.partitions?.find((each) => name === `@${each}`);
  const keyOf = ({ key }) => {
    const [kind] = key.split(/[/.]/);
    if (partition && Object.hasOwn(CONTROL_KEYS, kind)) return [h("span.key", key), h("div.faint", CONTROL_KEYS[kind])];
    if (!partition || !key.includes("/")) return h("span.key", key);
    return h("a.key", { href: address("workloads", key, { partition: partition === server.partition ? "" : partition }) }, key);
  };
  const columns = [
    server.allowsChanges && state === "dead" && selectColumn(rows.map((row) => row.key)),
    ["Key", keyOf, "first"],
    state === "leased" && ["Holder", (row) => row.holder, "wide"],
    rows.some((row) => row.reason) && ["Reason", (row) => row.reason, "wide"],
    ["Priority", (row) => String(row.priority), "number"],
    ["Attempts", (row) => number(row.attempts), "number"],
    [TIMES[state], (row) => duration(row.seconds), "number"],
  ];
  const more = depth[state] - rows.length;
  const link = rows.length < MOST_KEYS && h("a", { href: withParams({ limit: MOST_KEYS }) }, "Show up to 1,000");
  const meaning = h("p.faint", `${capitalized(MEANINGS[state])}.`);
  return w.card(capitalized(state), meaning, w.table(columns, rows, (row) => row.key), more > 0 && h("p.faint", `and ${number(more)} more. `, link));
}
