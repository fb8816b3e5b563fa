// Keeps part of a page fresh, cheaply: never from a hidden tab, and within one budget of bytes.

import { ApiError, server } from "./api.js";

const BYTES_PER_SECOND = 60_000;
const LONGEST_DEBT = 10_000; // one large reply must not freeze the page for minutes
const IDLE_OVER_BUSY = 4; // a slow request is repeated that much less often
const RETRY_MILLISECONDS = [500, 1000, 2000, 3000];

let paidUntil = 0;

server.addEventListener("answered", ({ detail: bytes }) => {
  const now = performance.now();
  const cost = (1000 * bytes) / BYTES_PER_SECOND;
  paidUntil = Math.max(paidUntil, Math.min(Math.max(paidUntil, now) + cost, now + LONGEST_DEBT));
});

// Polls give way, or they would use up the requests that the user is waiting for.
server.addEventListener("slowed", ({ detail: { retrySeconds } }) => {
  paidUntil = Math.max(paidUntil, performance.now() + 1000 * (retrySeconds + 1));
});

/**
 * Calls `load`, and `show` with each new value, until `signal` aborts. An outage is waited out;
 * any other error goes to `fail`, and ends the polling until the next refresh.
 *
 * `every(value)` gives the milliseconds to the next call, or null for none. Returns `refresh`,
 * which calls at once, and `refresh.soon`, which calls when the budget allows.
 */
export function watch(signal, { load, show, fail, every = () => null }) {
  let shown,
    timer,
    isBusy = false,
    failures = 0,
    restUntil = 0;
  let due = 0; // the time of the next call, or null
  let isUrgent = true; // the user is waiting, so the budget does not hold

  function schedule() {
    clearTimeout(timer);
    if (signal.aborted || isBusy || due === null || document.hidden) return;
    const wait = (isUrgent ? due : Math.max(due, restUntil, paidUntil)) - performance.now();
    if (wait > 0) timer = setTimeout(schedule, wait);
    else call();
  }

  async function call() {
    const [begun, wasUrgent] = [performance.now(), isUrgent];
    [isBusy, isUrgent, due] = [true, false, null];
    let pause = null;
    try {
      const value = await load();
      if (signal.aborted) return;
      // After a refresh, the value answers a question that is no longer asked.
      if (!isUrgent && value !== shown) await show((shown = value));
      [failures, pause] = [0, every(value)];
    } catch (error) {
      if (signal.aborted) return;
      pause = pauseAfter(error);
      isUrgent ||= wasUrgent && pause !== null;
    }
    const now = performance.now();
    restUntil = failures || wasUrgent ? 0 : now + IDLE_OVER_BUSY * (now - begun);
    if (pause !== null) due ??= now + pause;
    isBusy = false;
    schedule();
  }

  function pauseAfter(error) {
    if (error.passes) {
      const backoff = RETRY_MILLISECONDS[failures++] ?? RETRY_MILLISECONDS.at(-1);
      return error.retrySeconds ? 1000 * error.retrySeconds : backoff;
    }
    if (!(error instanceof ApiError)) reportError(error);
    shown = undefined;
    if (!isUrgent) fail(error);
    return null;
  }

  function ask(urgently) {
    due = 0;
    isUrgent ||= urgently;
    schedule();
  }

  document.addEventListener("visibilitychange", schedule, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  timer = setTimeout(schedule);
  return Object.assign(() => ask(true), { soon: () => ask(false) });
}
