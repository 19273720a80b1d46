// Where distq would decide otherwise than a hub's own schedulers.

import { get, pick } from "./api.js";
import { h } from "./dom.js";
import * as w from "./widgets.js";

export const shadow = {
  title: () => "Shadow",
  async load({ params }) {
    try {
      return await get("differences", pick(params, "fromScratch", "search"));
    } catch (error) {
      if (error.status !== 404) throw error;
      return { isNoShadow: true };
    }
  },
  head: ({ params }, data) => [
    w.heading(
      "Shadow",
      params.fromScratch
        ? "Where distq would put each workload if it were new. That moves nothing, and the clusters may have changed since."
        : "What would change if distq took over from the hub's schedulers now.",
    ),
    !data?.isNoShadow && [
      w.filters(w.textFilter("search", "Search", "A key")),
      w.tabs("Comparisons", [["At a switch-over", { fromScratch: "" }], ["From scratch", { fromScratch: "true" }]]),
    ],
  ],
  body({ server, params }, page) {
    if (page.isNoShadow) {
      const link = (partition) => h("a", { href: `/shadow?${new URLSearchParams({ partition })}` }, partition);
      return [
        w.empty("This partition is not a shadow", "`distq worker --shadow` reads a live hub, and compares without changing anything."),
        server.shadows.length > 0 && h("p", "These are: ", w.joined(server.shadows.map(link))),
      ];
    }
    if (!page.total) return w.empty("No differences", params.search ? "None has such a key." : "distq decides as the hub has.");
    const columns = [
      ["Workload", (row) => w.workloadLink(row.key), "first"],
      ["The hub", (row) => w.placedOn(row.hub, 10) || "–"],
      ["distq", (row) => w.placedOn(row.distq, 10) || "–"],
      ["How it differs", (row) => h("span.faint", row.message), "wide"],
    ];
    return [h("div.card.flush", w.table(columns, page.items, (row) => row.key)), w.pager(page, "differences")];
  },
};
