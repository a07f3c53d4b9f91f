// Asking before a change, and saying what came of it.

import { h, patch } from "../core/dom.js";
import { refreshAll } from "../core/feed.js";
import { button, buttons, prose } from "../parts/text.js";

const TOAST_MS = 6000;

/** `submit` gets the form's values, and gives words to announce, or words and a tone. If it throws, the form stays. */
export function ask({ title, content, confirm, style = "primary", submit }) {
  const problem = h("div", { role: "alert" });
  const confirming = h(`button.${style}`, confirm);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirming.disabled = true;
    try {
      toast(...[await submit(Object.fromEntries(new FormData(event.target)))].flat());
      dialog.close();
    } catch (error) {
      if (dialog.open) patch(problem, h("p.notice.bad", prose(error.message)));
      else toast(error.message, "bad");
    }
    confirming.disabled = false;
    refreshAll();
  };
  const closing = button("Close", () => dialog.close());
  const form = h("form", { onsubmit }, content, footer(problem, closing, submit && confirming));
  const { dialog } = openDialog(title, form);
}

/** It stays in view however long the form is, and so does the problem. */
export const footer = (problem, ...controls) => h("footer", problem, buttons(controls));

/** `closed` is a signal. */
export function openDialog(title, form) {
  const closing = new AbortController();
  const onclose = () => {
    closing.abort();
    dialog.remove();
  };
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  form.prepend(h("h2", title));
  document.querySelector("dialog")?.close();
  document.body.append(dialog);
  dialog.showModal();
  form.querySelector("input, select, textarea")?.focus();
  return { dialog, closed: closing.signal };
}

/** Makes a button's action from `work`. What it gives or throws is announced. */
export function action(work) {
  return async (...given) => {
    try {
      const outcome = await work(...given);
      if (outcome) {
        toast(outcome);
        refreshAll();
      }
    } catch (error) {
      toast(error.message, "bad");
      refreshAll();
    }
  };
}

export function toast(message, tone = "good") {
  const element = h(`p.notice.${tone}`, prose(message));
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), tone === "bad" ? 2 * TOAST_MS : TOAST_MS);
}
