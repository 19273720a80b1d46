// What surrounds every page: the navigation, the partition and the theme.

import { h } from "./dom.js";
import { address, go } from "./route.js";
import { field } from "./widgets.js";

const THEME = "distq theme";
const LINKS = [
  ["", "Overview"],
  ["workloads", "Workloads"],
  ["tenants", "Tenants"],
  ["limits", "Limits"],
  ["clusters", "Pools and clusters"],
  ["history", "History"],
  ["queues", "Queues"],
  ["shadow", "Shadow"],
];

export function applyTheme(theme = localStorage.getItem(THEME) ?? "system") {
  localStorage.setItem(THEME, theme);
  document.documentElement.dataset.theme = theme;
}

export function shell({ page, params }, server, isLive) {
  const link = ([name, text]) => h("a", { href: address(name), "aria-current": name === page && "page" }, text);
  const choice = (label, values, chosen, choose) => {
    const options = [...new Set([...values, chosen])].map((value) => h("option", { value, selected: value === chosen }, value));
    return field(label, h("select", { onchange: ({ target }) => choose(target.value) }, options));
  };
  const switchTo = (name) => go(address(page, "", { partition: name === server.partition ? "" : name }));
  const status = server?.simulated ? "A finished run" : server?.allowsChanges ? "Live" : "Live, read only";
  return [
    h("a.brand", { href: address("") }, h("img", { src: "/static/icon.svg", alt: "", width: 26, height: 26 }), "distq"),
    h("nav", { "aria-label": "Pages of the dashboard" }, LINKS.map(link)),
    h(
      "div.settings",
      server && choice("Partition", server.partitions, params.partition ?? server.partition, switchTo),
      choice("Theme", ["system", "light", "dark"], document.documentElement.dataset.theme, applyTheme),
      h("p.zone", `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`),
    ),
    h("p.status", { class: isLive && "live" }, isLive ? status : "Not current"),
  ];
}
