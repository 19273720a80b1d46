// Jobs and Celery tasks that have ended.

import { requeueButton, selectColumn, selectionBar } from "./actions.js";
import { get, pick } from "./api.js";
import { h } from "./dom.js";
import { time } from "./format.js";
import * as w from "./widgets.js";

export const jobs = {
  title: () => "Ended jobs",
  load: ({ params }) => get("ended-jobs", pick(params, "failed")),
  head: () => [
    w.heading("Ended jobs", "The last 1,000 jobs and Celery tasks that ended, and the last 1,000 that failed."),
    w.tabs("Outcomes", [["All", { failed: "" }], ["Failed", { failed: "true" }]]),
  ],
  body({ server, params }, page) {
    if (!page.total) {
      return w.empty(params.failed ? "No job has failed" : "No job has ended yet", "Jobs of a `distq.Queue` or of `distq.submit` appear here.");
    }
    const columns = [
      server.allowsChanges && selectColumn(page.items.map((job) => job.key)),
      ["Job", (job) => [w.workloadLink(job.key), job.description && h("div.faint", job.description)], "first"],
      ["Outcome", (job) => w.badge(job.outcome)],
      page.items.some((job) => job.outcome === "failed") && ["Error", errorOf, "wide"],
      ["Queue", (job) => job.queue],
      ["Ended", (job) => time(job.at), "number"],
    ];
    return [
      h("div.card.flush", w.table(columns, page.items, (job) => `${job.at} ${job.key}`)),
      w.pager(page, "jobs"),
      selectionBar(requeueButton),
    ];
  },
};

export function errorOf({ outcome, status, error }) {
  if (!error) return outcome === "failed" && !status && h("span.faint", "Its record is no longer kept.");
  // The exception follows the last frame, whose lines are indented.
  const lines = error.trimEnd().split("\n");
  const cause = lines[lines.findLastIndex((line) => line.startsWith("  ")) + 1] ?? lines.at(-1);
  return h("details", h("summary", cause.slice(0, 300)), h("pre", { tabindex: 0 }, error));
}
