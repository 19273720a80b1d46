// Selecting items, and changing them after a confirmation.

import { download, post } from "./api.js";
import { h, update } from "./dom.js";
import { count, number, some } from "./format.js";
import { field } from "./widgets.js";

const TOAST_MS = 8000;
const KEYS_NAMED = 8;

export const selection = new Set();

export const isTask = (key) => key.startsWith("Job/") || key.startsWith("Permit/");

function select(keys, isOn) {
  for (const key of keys) selection[isOn ? "add" : "delete"](key);
  dispatchEvent(new Event("selected"));
}

/** The first column of a table in which the rows with these keys can be selected. */
export function selectColumn(keys, isSelectable = () => true) {
  const box = (label, own) =>
    h("input", {
      type: "checkbox",
      "aria-label": label,
      disabled: own.length === 0,
      checked: own.length > 0 && own.every((key) => selection.has(key)),
      onchange: ({ target }) => select(own, target.checked),
    });
  return [box("Select all on this page", keys), (row) => isSelectable(row) && box(`Select ${row.key}`, [row.key]), "select"];
}

/** `buttons` is given the selected keys. */
export function selectionBar(buttons) {
  const keys = [...selection];
  const clear = h("button", { onclick: () => select(keys, false) }, "Clear");
  const summary = h("span", `${number(keys.length)} selected`);
  return keys.length > 0 && h("div.selection", { role: "toolbar", "aria-label": "Selection" }, summary, buttons(keys), clear);
}

/** `ends` has the ids of the ends that were shown, so that no job runs again which has done so meanwhile. */
export const requeueButton = (keys, ends) =>
  button("Requeue", "requeue", { keys, ends }, {
    question: `Requeue ${count(keys.length, "job")}?`,
    effect: "Each runs again, under its quotas.",
    done: "Requeued",
  });

export const cancelButton = (keys) =>
  button("Cancel", "cancel", { keys }, {
    question: `Cancel ${count(keys.length, "workload")}?`,
    effect: "Each is deleted and frees what it held. A job that runs is stopped.",
    confirm: "Yes, cancel",
    done: "Cancelled",
    isDangerous: true,
  });

export const priorityButton = (keys, present = 0) =>
  keys.every(isTask) &&
  button("Change priority", "priority", { keys }, {
    question: `Change the priority of ${count(keys.length, "job")}?`,
    effect: "A higher one is released first. A held job keeps its age.",
    done: "Changed",
    input: ["priority", "Priority", present],
  });

/** Without keys, it is for all the dead ones. */
export const reviveButton = (queue, keys) =>
  button(keys ? "Revive" : "Revive all", "revive", { queue, keys }, {
    question: `Revive ${keys ? count(keys.length, "key") : "all dead keys"} of ${queue}?`,
    effect: "Each is ready again. Mend first whatever it died of.",
    done: "Revived",
  });

export const pauseButton = ({ name, paused }) =>
  button(paused ? "Resume" : "Pause", paused ? "resume" : "pause", { queue: name }, {
    question: `${paused ? "Resume" : "Pause"} ${name}?`,
    effect: paused ? "It hands out keys again." : "It hands out no keys. Adds, timers and leases go on.",
    done: paused ? "Resumed" : "Paused",
  });

export const pauseWorkButton = (selector) =>
  button("Pause", "pause-work", { selector }, {
    question: `Pause the work with ${selector}?`,
    effect: "None of it starts, in any namespace. What runs goes on, and new work is accepted and held.",
    done: "Paused",
  });

export const resumeWorkButton = (selector) =>
  button("Resume", "resume-work", { selector }, {
    question: `Resume the work with ${selector}?`,
    effect: "All that this pause holds may start again, under its limits.",
    done: "Resumed",
  });

export function saveButton(text, path, params) {
  const onclick = () => download(path, params).catch((error) => toast(`The download has failed. ${error.message}`));
  return h("button", { onclick }, text);
}

function button(text, action, body, words) {
  const onclick = () => ask(action, body, { confirm: text, ...words });
  return h("button", { class: words.isDangerous && "danger", "data-key": action, onclick }, text);
}

function ask(action, body, { question, effect, confirm, done, input, isDangerous }) {
  const dialog = document.getElementById("dialog");
  const problem = h("p.refusal", { role: "alert" });
  const [name, label, value] = input ?? [];
  const control = input && h("input", { type: "number", value, required: true, step: 1, autofocus: true });
  const submit = h(`button.${isDangerous ? "destructive" : "primary"}`, confirm);
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const result = await post(`actions/${action}`, input ? { ...body, [name]: control.valueAsNumber } : body);
      const left = result.unchanged.length ? ` Not found, or not in a state for it: ${some(result.unchanged)}.` : "";
      dialog.close();
      selection.clear();
      toast(`${done}${/^(pause|resume)/.test(action) ? "" : ` ${number(result.changed)}`}.${left}`);
      dispatchEvent(new Event("changed"));
    } catch (error) {
      update(problem, error.message || "The server did not answer, so the change may or may not have been made.");
      submit.disabled = false;
    }
  };
  const keys = body.keys ?? [];
  const named = keys.slice(0, KEYS_NAMED).map((key) => h("li.key", key));
  const back = h("button", { type: "button", autofocus: !input, onclick: () => dialog.close() }, "Go back");
  dialog.replaceChildren(
    h(
      "form",
      { onsubmit },
      h("h2", { id: "question" }, question),
      h("p", effect),
      keys.length > 0 && h("ul", named, keys.length > KEYS_NAMED && h("li", `and ${number(keys.length - KEYS_NAMED)} more`)),
      input && field(label, control),
      problem,
      h("div.buttons", back, submit),
    ),
  );
  dialog.showModal();
}

let hiding;

function toast(text) {
  const element = document.getElementById("toast");
  update(element, text);
  clearTimeout(hiding);
  hiding = setTimeout(() => update(element), TOAST_MS);
}
