// One workload, and why it is where it is.

import { cancelButton, isTask, priorityButton, requeueButton, reviveButton } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { count, duration, number, some, time } from "./format.js";
import { canRequeue, endsTable } from "./history.js";
import { address, currentRoute, encodeKey, go } from "./route.js";
import * as w from "./widgets.js";
import { whereOrWhy } from "./workloads.js";

const SERIES = 6; // As many as the style sheet has colours.

export const workload = {
  title: ({ key }) => key,
  async load({ key }) {
    if (!key.includes("/")) key = await wholeKey(key);
    const runs = isTask(key) ? (await get("ended-jobs", { key, limit: 10 })).items : [];
    try {
      return { ...(await get(`details/${encodeKey(key)}`)), runs };
    } catch (error) {
      if (error.status !== 404) throw error;
      return { absence: error.message, runs };
    }
  },
  head: (context, data) => [
    w.back("workloads", "Workloads"),
    w.heading(h("span.key", context.key), "", context.server.allowsChanges && data && buttons(context, data)),
  ],
  body(_, data) {
    if (data.absence) return [w.empty("It is not among the workloads", `${data.absence}.`), earlierRuns(data.runs)];
    const noun = isTask(data.workload.key) ? "pool" : "cluster";
    return [
      verdict(data),
      data.warnings.map((warning) => h("div.notice.warning", warning)),
      h(
        "div.columns",
        dependencies(data.notDue),
        line(data.waiting?.line),
        holders(data),
        funnel(data.funnel, noun),
        scores(data),
        throttles(data),
        sharing(data.sharing),
        !data.notDue && history(data.history),
      ),
      gang(data.gang),
      earlierRuns(data.runs),
    ];
  },
};

/** A bare id leads to the address of its key. */
async function wholeKey(name) {
  const { key } = await get(`keys/${encodeKey(name)}`);
  if (currentRoute().key === name) go(address("workloads", key), { replace: true });
  return key;
}

const andMore = (more, filter) => {
  const text = `and ${number(more)} more`;
  return more > 0 && h("p.faint", filter ? h("a", { href: address("workloads", "", filter) }, text) : text);
};

function buttons({ key, server, params }, { workload: row, gang, runs }) {
  if (!row) return runs.length > 0 && canRequeue(runs[0]) && requeueButton([runs[0].key], [runs[0].id]);
  const queue = `@${params.partition ?? server.partition}`;
  const revive = row.reason === "Dead" && reviveButton(queue, gang ? [gang.key, row.key] : [row.key]);
  return [revive, priorityButton([row.key], row.priority), cancelButton([row.key])];
}

function verdict({ workload: row, sentence, waiting }) {
  return h(
    `section.verdict.card.${row.shownAs}`,
    { "aria-label": "Why" },
    h("p.sentence", sentence),
    waiting && h("p.wakes", `It is tried again when ${waiting.wakesOn}.`),
    waiting && w.forecast("It is expected to start", waiting.startsInSeconds, waiting.startsInRange, waiting.noForecast),
    w.facts([
      ["State", w.badge(row.shownAs)],
      row.reason && ["Reason", row.reason],
      row.waitedSeconds && ["Waited", duration(row.waitedSeconds)],
      ["Priority", String(row.priority)],
      row.clusters.length > 0 && [isTask(row.key) ? "Pool" : "Clusters", w.placedOn(row, 12)],
    ]),
    w.labels(row.labels),
  );
}

function dependencies(own) {
  if (!own?.jobCount) return null;
  const item = (job) => h("li", job.key ? w.workloadLink(job.key) : h("span.key", job.id), h("b", job.status));
  return w.card("The jobs that it waits for", h("ul.rows", own.jobs.map(item)), andMore(own.jobCount - own.jobs.length));
}

function line(own) {
  if (!own) return null;
  const ahead = Math.min((own.place - 1) / own.length, 0.98);
  const parts = [["asked", ahead], ["used", Math.max(1 / own.length, 0.02)], ["free", 1]];
  return w.card(
    "Its place in line",
    h("p.figure", h("b", number(own.place)), ` of ${number(own.length)}`),
    w.meter(parts, `${number(own.place - 1)} ahead of it`),
    h("p.faint", `In the line for ${own.name}.`, own.ofWholeKind && " That counts all who wait for any, even one that it cannot use."),
    own.tenant != null && h("p", `Its tenant is ${own.tenant}.`, own.turns.length > 0 && ` Next in turn: ${own.turns.join(", ")}.`),
  );
}

const named = (key, throttle) => (throttle.value == null ? key : `${key} for ${throttle.per}=${throttle.value}`);

function holders({ waiting, fullClusters, fullClusterCount, workload: row }) {
  const resource = (name) => (name === "pods" && isTask(row.key) ? `${row.key.split("/")[0].toLowerCase()}s` : name);
  const ofThrottle = (each) =>
    h(
      "div.holder",
      h("a.key", { href: address("limits", "", { search: named(each.throttle, each) }) }, named(each.throttle, each)),
      each.closed
        ? h("p", `It is ${each.closed.replace("-", " ")}, and has room in ${duration(each.nextInSeconds)}.`)
        : h("p.faint", `${resource(each.resource)}: ${each.used} used + ${each.asked} asked, limit ${each.limit}`),
      each.rate && each.nextInSeconds > 0 && h("p", `Its rate of ${each.rate} next has room in ${duration(each.nextInSeconds)}.`),
      each.keptFor && h("p", "Room is kept for ", w.workloadLink(each.keptFor), ", which has waited long."),
      h("ul.rows", Object.entries(each.holders).map(([key, amount]) => h("li", w.workloadLink(key), h("b", amount)))),
      andMore(each.holderCount - Object.keys(each.holders).length, { account: each.account, shownAs: "scheduled" }),
    );
  const ofCluster = ({ cluster, holders }) =>
    h(
      "div.holder",
      h("a.key", { href: address("clusters", "", { search: cluster.key }) }, cluster.key),
      w.usageBars(cluster.bars.slice(0, 3)),
      h("ul.rows", holders.map((key) => h("li", w.workloadLink(key)))),
      andMore(cluster.workloads - holders.length, { account: cluster.key, shownAs: "scheduled" }),
    );
  const kept = ([key, clusters]) => h("p", `Room on ${some(clusters)} is kept for `, w.workloadLink(key), ".");
  const parts = [
    ...(waiting?.throttles ?? []).map(ofThrottle),
    ...fullClusters.map(ofCluster),
    ...(fullClusterCount > fullClusters.length ? [h("p.faint", `It could use ${number(fullClusterCount - fullClusters.length)} more.`)] : []),
    ...Object.entries(waiting?.keptOnClusters ?? {}).map(kept),
  ];
  return parts.length > 0 && w.card("Who holds the room", parts);
}

function funnel(steps, noun) {
  const step = ({ name, left, removed }, at) => {
    const lost = at ? steps[at - 1].left - left : 0;
    const more = lost > removed.length ? ` and ${number(lost - removed.length)} more` : "";
    const whole = steps[0].left || 1;
    return h(
      "div.usage",
      h("span.resource", name),
      h("span.figures", count(left, noun)),
      w.meter([["used", left / whole], ["lost", lost / whole], ["free", 1]], `${left} left`),
      lost > 0 && h("span.faint.note", `Removed ${removed.join(", ")}${more}`),
    );
  };
  return steps.length > 0 && w.card("Filters", h("div.usages", steps.map(step)));
}

function scores({ scores: all, scoreCount }) {
  if (!all.length) return null;
  const plugins = Object.keys(all[0].parts);
  const kind = (plugin) => `series-${plugins.indexOf(plugin) % SERIES}`;
  const side = (score, sign) => Object.entries(score.parts).filter(([, part]) => part * sign > 0);
  const reach = (score, sign) => side(score, sign).reduce((sum, [, part]) => sum + part * sign, 0);
  const [below, above] = [-1, 1].map((sign) => Math.max(...all.map((score) => reach(score, sign))));
  const row = (score) => {
    const scale = 0.99 / (below + above || 1);
    const parts = (sign) => side(score, sign).map(([name, part]) => [kind(name), part * sign * scale]);
    const zero = ["zero", below ? 0.005 : 0];
    const scaled = [["free", (below - reach(score, -1)) * scale], ...parts(-1), zero, ...parts(1)];
    const text = plugins.map((name) => `${name} ${score.parts[name]}`).join(", ");
    return h(
      "div.usage",
      { title: text },
      h("span.resource", score.cluster, score.chosen && [" ", w.badge("chosen")]),
      h("span.figures", h("b", number(score.total))),
      w.meter([...scaled, ["free", 1]], text),
    );
  };
  const entries = [...plugins.map((name) => [kind(name), name]), ...(below ? [["zero", "Zero"]] : [])];
  return w.card("Scores", h("div.usages", all.map(row)), andMore(scoreCount - all.length), w.legend(entries));
}

function throttles({ throttles: all }) {
  const item = ([key, each]) =>
    h(
      "li",
      h("a.key", { href: address("limits", "", { search: named(key, each) }) }, named(key, each)),
      each.verdict === "not-throttled" ? w.badge("allows") : w.badge("refuses"),
    );
  return Object.keys(all).length > 0 && w.card("Its throttles", h("ul.rows", Object.entries(all).map(item)));
}

function sharing(own) {
  if (!own) return null;
  const amounts = (each) => Object.entries(each).map(([resource, amount]) => `${amount} ${resource}`).join(", ");
  const borrowers = Object.entries(own.borrowers).map(([name, each]) => `${name} (${amounts(each)})`);
  const victims = Object.keys(own.victims);
  return w.card(
    "Its share",
    h("p", h("a.key", { href: address("limits", "", { search: own.queue }) }, own.queue), own.cohort && `, in the cohort ${own.cohort}`),
    own.verdict !== "admitted" && h("p", own.borrowing ? "It would borrow." : "It is within that share's guarantee."),
    borrowers.length > 0 && h("p", `Borrowing: ${some(borrowers, 10)}.`),
    victims.length > 0 && h("p", `It preempts ${count(victims.length, "workload")}: `, w.joined(victims.slice(0, 10).map(w.workloadLink))),
    andMore(victims.length - 10),
    own.preemptedBy && h("p", `It was preempted by ${own.preemptedBy.message}.`),
  );
}

function gang(own) {
  if (!own) return null;
  const columns = [
    ["Member", (row) => w.workloadLink(row.key), "first"],
    ["State", (row) => w.badge(row.shownAs)],
    ["Where, or why not", whereOrWhy, "wide"],
  ];
  const needs = own.minMember === null ? "does not exist" : `needs ${number(own.minMember)} to start`;
  return w.card(
    "Its gang",
    h("p.faint", `${own.key} ${needs}, and has ${count(own.size, "member")}.`),
    w.table(columns, own.members, (row) => row.key),
    andMore(own.size - own.members.length),
  );
}

function history(events) {
  const item = (event) => h("li", h("time", time(event.at)), h("span", event.text));
  const none = h("p.faint", "It has not changed since this server began to follow it.");
  return w.card("Recent history", events.length ? h("ol.history", events.map(item)) : none);
}

const earlierRuns = (runs) => runs.length > 0 && w.card("Its runs", endsTable(runs));
