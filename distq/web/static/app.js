// Shows the page that the address names, and keeps it current.
//
// A page has title(context), load(context), head(context, data) and body(context, data). Its head
// is shown even without data, so that a filter can be put right while it is refused.

import { selection } from "./actions.js";
import { ApiError, get, hasToken, setToken } from "./api.js";
import { h, update } from "./dom.js";
import { time } from "./format.js";
import { records } from "./history.js";
import { clusters, limits } from "./limits.js";
import { overview } from "./overview.js";
import { keepingFocus, notePlace, returnToPlace } from "./place.js";
import { queue, queues } from "./queues.js";
import { currentRoute, go, subjectOf } from "./route.js";
import { shadow } from "./shadow.js";
import { applyTheme, shell } from "./shell.js";
import { tenant, tenants } from "./tenants.js";
import { charts, usage } from "./usage.js";
import { field } from "./widgets.js";
import { workload } from "./workload.js";
import { workloads } from "./workloads.js";

const EVERY_MS = 2000;
const LATE_MS = 6000;
const SERVER_EVERY_MS = 15_000;
const LISTS = { "": overview, workloads, tenants, limits, clusters, history: records, queues, shadow };
const PARTS = { "history/charts": charts, "history/usage": usage };
const ITEMS = { workloads: workload, tenants: tenant, limits, queues: queue };

const main = document.getElementById("main");
let route, url, server, data, error;
let isOutdated = false; // The data are for other filters than the address has.
let isReturning = false;
let loadedAt = 0;
let serverAt = 0;
let round = 0;
let timer;

const page = () => PARTS[`${route.page}/${route.key}`] || (route.key && ITEMS[route.page]) || LISTS[route.page];

/** A trusted event comes of the browser's going back or forward, and any other of `go`. */
function navigate(event) {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    setToken(token);
    history.replaceState(null, "", location.pathname + location.search);
  }
  const before = route;
  if (before) notePlace(url);
  [route, url, isReturning] = [currentRoute(), location.href, Boolean(event?.isTrusted && !location.hash)];
  const isElsewhere = before && subjectOf(before) !== subjectOf(route);
  if (before && JSON.stringify(before) !== JSON.stringify(route)) {
    selection.clear();
    isOutdated = true;
  }
  if (isElsewhere) {
    [data, error] = [undefined, undefined];
    main.replaceChildren();
    main.focus({ preventScroll: true });
  }
  if (isElsewhere || before?.params.continue !== route.params.continue) scrollTo(0, 0);
  document.title = `${page().title(route)} · distq`;
  draw();
  for (const input of main.querySelectorAll("input[type=search]")) {
    if (input.value !== input.defaultValue) input.value = input.defaultValue;
  }
  refresh();
}

/** A later round makes an earlier one void, so that a slow answer never replaces a newer one. */
async function refresh() {
  const own = ++round;
  const settle = (result) => {
    if (own !== round) return;
    result();
    draw();
    if (isReturning && !error) returnToPlace(url);
    isReturning = false;
  };
  clearTimeout(timer);
  const late = setTimeout(() => settle(() => data && (error ??= new ApiError(0, ""))), LATE_MS);
  try {
    if (Date.now() - serverAt > SERVER_EVERY_MS) [server, serverAt] = [await get("server"), Date.now()];
    const loaded = await page().load(route);
    settle(() => ([data, error, isOutdated, loadedAt] = [loaded, undefined, false, Date.now()]));
  } catch (failure) {
    if (!(failure instanceof ApiError)) reportError(failure);
    settle(() => (error = failure));
  }
  clearTimeout(late);
  if (own === round) timer = setTimeout(() => document.hidden || refresh(), EVERY_MS);
}

function draw() {
  const isRefused = error && error.status >= 400 && error.status < 500;
  update(document.getElementById("shell"), shell(route, server, Boolean(isRefused ? server : data && !error)));
  if (error?.status === 401) return update(main, signIn());
  const context = { ...route, server: server ?? {} };
  const body = data && !(error && isOutdated) ? page().body(context, data) : !error && loading();
  const parts = [
    h("div.head", page().head(context, data)),
    error && trouble(isRefused),
    !isRefused && h("div.body", { class: error && "stale" }, body),
  ];
  main.classList.toggle("outdated", Boolean(data) && isOutdated);
  keepingFocus(() => update(main, parts));
}

const loading = () =>
  h("div.loading", { role: "status" }, h("p", "Loading. A large partition takes a few seconds the first time."), h("i"), h("i"), h("i"));

function trouble(isRefused) {
  if (isRefused) return h("div.notice.warning", { role: "alert" }, error.message);
  const title = { 0: "The server does not answer.", 503: "Redis is away." }[error.status] ?? "The server has failed.";
  const age = data && !isOutdated ? ` What you see is from ${time(loadedAt / 1000)}.` : "";
  const text = h("div", h("strong", title), ` This page keeps trying.${age}`, h("div.faint", error.message));
  return h("div.notice.error", { role: "alert" }, text);
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(event.target.elements.token.value);
    refresh();
  };
  return h(
    "form.sign-in.card",
    { onsubmit },
    h("h1", "This server needs its token"),
    h("p.faint", "It is the server's DISTQ_TOKEN, or else the one that it printed when it started."),
    field("Token", h("input", { type: "password", name: "token", required: true })),
    hasToken() && h("p.refusal", { role: "alert" }, "That is not the token."),
    h("button.primary", "Sign in"),
  );
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']");
  if (link && !(event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link.getAttribute("href"));
  }
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[name=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("popstate", navigate);
addEventListener("selected", draw);
addEventListener("changed", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
applyTheme();
navigate();
