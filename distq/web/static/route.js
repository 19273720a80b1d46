// The address bar, which holds all that says what is shown: /PAGE/KEY?filters.

const FORMER_NAMES = { jobs: "history" };

export function currentRoute() {
  const [page, ...rest] = location.pathname.slice(1).split("/");
  const params = Object.fromEntries(new URLSearchParams(location.search));
  const key = new URLSearchParams(`key=${rest.join("/").replace(/[+&]/g, encodeURIComponent)}`);
  return { page: FORMER_NAMES[page] ?? page, key: key.get("key"), params };
}

/** A key as a path. A browser would take a part such as ".." for a step up. */
export function encodeKey(key) {
  const parts = key.split("/");
  const isPlain = parts.every((part) => !/^\.{0,2}$/.test(part));
  return isPlain ? parts.map(encodeURIComponent).join("/") : encodeURIComponent(key);
}

export function queryString(params) {
  const given = Object.entries(params).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** The address of a page, in the present partition unless `params` names another. */
export function address(page, key = "", params = {}) {
  const { partition } = currentRoute().params;
  return `/${page}${key && "/"}${encodeKey(key)}${queryString({ partition, ...params })}`;
}

/** The present page with other filters, from its first item on. */
export function withParams(changes) {
  const { page, key, params } = currentRoute();
  return address(page, key, { ...params, continue: "", ...changes });
}

/** What a route shows, whatever its filters are. */
export const subjectOf = ({ page, key, params }) => JSON.stringify([page, key, params.partition]);

/** Each entry of the browser's history knows the page that led to it, and how far back that is. */
export function go(url, { replace = false } = {}) {
  const [subject, { state }] = [subjectOf(currentRoute()), history];
  history[replace ? "replaceState" : "pushState"](null, "", url);
  const isElsewhere = !replace && subjectOf(currentRoute()) !== subject;
  const from = isElsewhere ? { title: document.title.replace(/ · distq$/, ""), steps: 0 } : state;
  history.replaceState(from && { ...from, steps: from.steps + !replace }, "");
  dispatchEvent(new PopStateEvent("popstate"));
}
