// Downloads by posting a form: the browser streams the reply to disk, and the token is in the body.

import { ApiError, problemsIn } from "./api.js";
import { element } from "./dom.js";
import { token } from "./token.js";

let started = 0;

export function download(address, filename, fail) {
  const frame = element("iframe", { name: `download-${++started}`, hidden: true });
  const form = element(
    "form",
    { method: "post", action: "ui/download", target: frame.name, hidden: true },
    Object.entries({ address, filename, token: token() ?? "" }).map(([name, value]) =>
      element("input", { type: "hidden", name, value }),
    ),
  );
  document.body.append(frame, form);
  // A file goes to disk and loads nothing, so whatever the frame loads is a refusal.
  frame.addEventListener("load", () => {
    if (frame.contentDocument?.URL === "about:blank") return;
    const text = frame.contentDocument?.body.textContent;
    fail(new ApiError(text ? 400 : 0, problemsIn(text, "The server does not answer.")));
    frame.remove();
  });
  form.submit();
  form.remove();
}
