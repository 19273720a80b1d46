// What several pages are made of.

import { h } from "./dom.js";
import { duration, number, quantity, some, time } from "./format.js";
import { address, currentRoute, go, subjectOf, withParams } from "./route.js";

const TYPING_PAUSE_MS = 200;

export const heading = (title, about, ...actions) =>
  h("div.heading", h("div", h("h1", title), about && h("p.about", about)), h("div.buttons", actions));

/** Leads to the page that led here, as it was left. In a new tab it leads to the list `page`. */
export function back(page, title) {
  const from = history.state;
  const onclick = (event) => {
    event.preventDefault();
    history.go(-from.steps);
  };
  return h("a.back", { href: address(page), onclick: from && onclick }, `← ${from?.title ?? title}`);
}

export const card = (title, ...content) =>
  h("section.card", { "data-key": title, "aria-label": title }, h("h2", title), content);

export const empty = (title, ...help) => h("div.empty", h("h2", title), h("p", help.map(withCode)));

export const badge = (state) => h(`span.badge.${state}`, state);

export const workloadLink = (key) => h("a.key", { href: address("workloads", key) }, key);

export const tenantLink = (label, value) =>
  h("a.key", { href: address("tenants", `${label}=${value}`) }, value.trim() ? value : JSON.stringify(value));

/** For distq's own sentences, in which commands stand between backticks. */
export const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export const joined = (items) => items.flatMap((item, at) => (at ? [", ", item] : [item]));

const workloadsWith = (label) => address("workloads", "", { label });

/** `leadsTo` gives the address for a label. If it is false, the labels are no links. */
export function labels(all, most = Infinity, leadsTo = workloadsWith) {
  const texts = Object.entries(all).map(([name, value]) => `${name}=${value}`);
  const chip = (label) =>
    leadsTo ? h("a.chip", { href: leadsTo(label), title: label }, label) : h("span.chip", { title: label }, label);
  const more = texts.length > most && h("span.chip", { title: texts.slice(most).join("\n") }, `+${texts.length - most}`);
  return texts.length > 0 && h("div.chips", texts.slice(0, most).map(chip), more);
}

export const placedOn = ({ clusters, replicas }, most = 4) =>
  some(clusters.map((name) => (replicas[name] ? `${name} × ${replicas[name]}` : name)), most);

/** A column is [title, cell(row), class]. On a phone each row is a block, with the titles inside. */
export function table(columns, rows, keyOf) {
  const shown = columns.filter(Boolean);
  const cell = (row, [title, content, kind]) =>
    h("td", { class: kind, "data-title": typeof title === "string" && title }, content(row));
  return h(
    "table",
    h("thead", h("tr", shown.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)))),
    h("tbody", rows.map((row) => h("tr", { "data-key": keyOf(row) }, shown.map((c) => cell(row, c))))),
  );
}

export function pager(page, noun) {
  const isLater = Boolean(currentRoute().params.continue);
  if (!isLater && !page.continue) return null;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", `${number(page.items.length)}${page.total === null ? "" : ` of ${number(page.total)}`} ${noun}`),
    isLater && h("a.button", { href: withParams({}), "data-key": "first" }, "First page"),
    page.continue && h("a.button", { href: withParams({ continue: page.continue }) }, "Next page"),
  );
}

export const tab = (text, href, isChosen, count) =>
  h("a", { href, "aria-current": isChosen && "true", "data-key": text }, text, count != null && [" ", h("span.count", number(count))]);

/** Each tab is [text, the parameters that choose it, a count]. */
export function tabs(label, all) {
  const { params } = currentRoute();
  const isChosen = (own) => Object.entries(own).every(([name, value]) => (params[name] ?? "") === value);
  return h("nav.tabs", { "aria-label": label }, all.map(([text, own, count]) => tab(text, withParams(own), isChosen(own), count)));
}

export const removableFilter = (name, value) =>
  h("p.applied", h("a.chip", { href: withParams({ [name]: "" }), "aria-label": `Remove the filter ${value}` }, `${value} ✕`));

let typing;

/** What is typed applies after a pause, or as soon as the field is left. */
export function textFilter(name, label, placeholder) {
  const route = currentRoute();
  const onchange = ({ target }) => {
    const now = currentRoute();
    const isNew = subjectOf(now) === subjectOf(route) && target.value !== (now.params[name] ?? "");
    if (isNew) go(withParams({ [name]: target.value }), { replace: true });
  };
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && onchange({ target }), TYPING_PAUSE_MS);
  };
  const attributes = { type: "search", name, value: route.params[name] ?? "", placeholder, oninput, onchange };
  return field(label, h("input", { ...attributes, autocomplete: "off", spellcheck: "false" }));
}

export function choiceFilter(name, label, choices, byDefault = "All") {
  const chosen = currentRoute().params[name] ?? "";
  const option = (value) => h("option", { value, selected: value === chosen }, value || byDefault);
  const onchange = ({ target }) => go(withParams({ [name]: target.value }));
  return field(label, h("select", { name, onchange }, [...new Set(["", ...choices, chosen])].map(option)));
}

export const field = (label, control) => h("label.field", { "data-key": label }, h("span", label), control);

export const filters = (...controls) => h("div.filters", { role: "search" }, controls);

/** A horizontal bar. Each part is [its class, its fraction of the whole width]. */
export function meter(parts, description) {
  let start = 0;
  const rect = ([kind, part]) => {
    const [x, width] = [start, Math.max(Math.min(part, 1 - start), 0)];
    start += width;
    return h("rect", { class: kind, x: `${100 * x}%`, width: `${100 * width}%`, height: "100%" });
  };
  return h("svg.meter", { role: "img", "aria-label": description }, parts.map(rect));
}

const LIMIT_AT = 0.75; // The rest of the width is for what the waiters ask beyond the limit.

/** Resources as bars of used, borrowed and waiting. */
export function usageBars(bars, { withWaiting = false, names = {} } = {}) {
  const row = (bar) => {
    const scale = (withWaiting ? LIMIT_AT : 1) / Math.max(bar.fullness, 1);
    const parts = [
      [bar.fullness >= 1 && !bar.guaranteed ? "full" : "used", bar.fullness - bar.borrowedPart],
      ["borrowed", bar.borrowedPart],
      ["free", 1 - bar.fullness],
    ].map(([kind, part]) => [kind, part * scale]);
    if (withWaiting) parts.push(["gap", 0.01], ["asked", bar.waitingPart * scale]);
    const limit = bar.limit === null ? "" : ` of ${quantity(bar.limit)}`;
    const notes = [
      bar.guaranteed && `${quantity(bar.guaranteed)} guaranteed`,
      bar.borrowed && `${quantity(bar.borrowed)} borrowed`,
      bar.waiting && `${quantity(bar.waiting)} asked for`,
    ].filter(Boolean);
    const name = names[bar.resource] ?? bar.resource;
    return h(
      "div.usage",
      { "data-key": bar.resource },
      h("span.resource", name),
      h("span.figures", h("b", { title: bar.used }, quantity(bar.used)), limit, notes.length > 0 && h("span.faint", ` · ${notes.join(" · ")}`)),
      meter(parts, `${name}: ${Math.round(100 * bar.fullness)}% used`),
    );
  };
  return bars.length ? h("div.usages", bars.map(row)) : h("span.faint", "No limit");
}

export const legend = (entries) =>
  h("div.legend", entries.map(([kind, text]) => h("span", h("i", { class: kind }), text)));

/** `opening` is as in "It is expected to start". With no `seconds`, `whyNone` says why there are none. */
export function forecast(opening, seconds, range, whyNone) {
  if (seconds == null) return whyNone && h("p.forecast.faint", `There is no forecast, as ${whyNone}.`);
  const [likeliest, earliest, latest] = [seconds, ...range].map((each) => duration(Math.round(each)));
  const at = time(Date.now() / 1000 + seconds, seconds < 120 ? "medium" : "short");
  const when = seconds < 1 ? [h("b", "at any moment"), "."] : [h("b", `in ${likeliest}`), `, at about ${at}.`];
  return h("p.forecast", `${opening} `, when, earliest !== latest && h("span.faint", ` The likely range is ${earliest} to ${latest}.`));
}

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", { "data-key": name }, h("dt", name), h("dd", value))));
