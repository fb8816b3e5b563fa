// A modal form. The browser's own dialog holds the focus, and gives it back.

import { element, fill } from "../core/dom.js";
import { button } from "./parts.js";
import { failure } from "./states.js";

/** Closes once `act` succeeds, and shows its error if it fails. Closes too if the page is left. */
export function openDialog(signal, { title, content, action, kind = "primary", act }) {
  const errors = element("div");
  const confirm = action && element(`button.${kind}`, {}, action);
  const dismiss = button("Close", () => dialog.close());
  const form = element(
    "form.stack",
    { onsubmit },
    element("h2", {}, title),
    content,
    errors,
    element("div.tools.end", {}, dismiss, confirm),
  );
  const dialog = element("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  const fail = (error) => fill(errors, failure(error));

  async function onsubmit(event) {
    event.preventDefault();
    if (!act || form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await act();
      dialog.close();
    } catch (error) {
      fail(error);
    }
    form.ariaBusy = null;
  }

  signal.addEventListener("abort", () => dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  return { fail, isOpen: () => dialog.open };
}
