// What workloads wait for, in the words of every page.

import { h } from "./dom.js";
import { number } from "./format.js";
import { address } from "./route.js";

export const CAUSES = {
  any: "waiting in all",
  paused: "paused",
  limit: "held by a limit",
  room: "waiting for room on a pool or cluster",
  worker: "waiting for a free RQ or Celery worker",
  gang: "waiting for a gang",
  scheduler: "not yet tried by a distq worker",
  unmatched: "matching too few pools or clusters",
  never: "never able to start",
  misconfigured: "misconfigured",
  error: "held up by an error",
};

export const allWaiting = (causes) => Object.values(causes).reduce((sum, each) => sum + each, 0);

export const causeLinks = (causes) =>
  Object.entries(causes).map(([cause, count]) =>
    h("a", { href: address("workloads", "", { cause }) }, `${number(count)} ${CAUSES[cause]}`),
  );
