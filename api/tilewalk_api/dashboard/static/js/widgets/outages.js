// The banner that says the server is away, or is holding this user back, until that has passed.

import { get, server } from "../core/api.js";
import { fill } from "../core/dom.js";
import { duration } from "../core/format.js";
import { watch } from "../core/polling.js";
import { hint } from "./parts.js";

const PATIENCE = 4000;

export function showOutages(banner) {
  let [probing, slowing] = [null, null];
  // A request may be slow with good reason, but this one never is.
  const probe = (path) => get(path, { patience: PATIENCE });

  server.addEventListener("overdue", () => probing || probe("healthz").catch(() => {}));

  server.addEventListener("outage", ({ detail: error }) => {
    banner.textContent = `${error.message} What you see may be out of date. Trying again…`;
    if (probing) return;
    // The page in view may have nothing of its own to poll.
    probing = new AbortController();
    watch(probing.signal, { load: () => probe("ui/session"), show() {}, fail() {} });
  });

  server.addEventListener("answered", () => {
    if (!probing) return;
    banner.textContent = "";
    probing.abort();
    probing = null;
    for (const error of document.querySelectorAll("[data-outage]"))
      fill(error, hint("The server was away, and is back. Try that again."));
  });

  server.addEventListener("slowed", ({ detail: { message, retrySeconds } }) => {
    banner.textContent = `${message} This page goes on in about ${duration(retrySeconds)}.`;
    clearTimeout(slowing);
    slowing = setTimeout(() => probing || (banner.textContent = ""), 1000 * (retrySeconds + 1));
  });
}
