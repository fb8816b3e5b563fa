// The banner that says the server is away, until it is back.

import { get, server } from "../core/api.js";
import { watch } from "../core/polling.js";

export function showOutages(banner) {
  let probing = null;

  server.addEventListener("outage", ({ detail: error }) => {
    banner.textContent = `${error.message} What you see may be out of date. Trying again…`;
    if (probing) return;
    // The page in view may have nothing of its own to poll.
    probing = new AbortController();
    watch(probing.signal, { load: () => get("ui/session"), show() {}, fail() {} });
  });

  server.addEventListener("answered", () => {
    banner.textContent = "";
    probing?.abort();
    probing = null;
  });
}
