// The reader's place on a page: how far it is scrolled, and what has the focus.

const CONTROLS = "a, input, summary";
const main = document.getElementById("main");
const left = new Map();

history.scrollRestoration = "manual"; // The browser would scroll before the rows have come.

export function notePlace(url) {
  left.set(url, { top: scrollY, link: document.activeElement.closest("main a")?.getAttribute("href") });
}

export function returnToPlace(url) {
  const { top = 0, link } = left.get(url) ?? {};
  scrollTo(0, top);
  if (link) main.querySelector(`a[href="${CSS.escape(link)}"]`)?.focus({ preventScroll: true });
}

/** If `change` removes the row that has the focus, a neighbour gets it, or else the page does. */
export function keepingFocus(change) {
  const focused = document.activeElement;
  if (!main.contains(focused)) return change();
  const row = focused.closest("tbody tr");
  const rows = [...(row?.parentElement.children ?? [])];
  const at = rows.indexOf(row);
  const column = focused.closest("td")?.cellIndex;
  change();
  if (document.activeElement !== document.body) return;
  const neighbour = [...rows.slice(at), ...rows.slice(0, at).reverse()].find((each) => each.isConnected);
  const heir = neighbour?.cells[column]?.querySelector(CONTROLS) ?? neighbour?.querySelector(CONTROLS) ?? main;
  (focused.isConnected ? focused : heir).focus({ preventScroll: true });
}
