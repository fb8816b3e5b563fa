// Reloads a part of the job's page when the job has something new for it.

import { watch } from "../../core/polling.js";
import { isActive } from "../../widgets/job-state.js";

/**
 * As `watch`, but driven by `follow(job)`. While the job runs, the part reloads every
 * `milliseconds` at most, and only if `node` is on the screen.
 */
export function following(signal, node, milliseconds, watcher) {
  let version, timer;
  let [isStale, isOnScreen, isResting] = [false, true, false];
  const refresh = watch(signal, watcher);

  function catchUp() {
    if (!isStale || !isOnScreen || isResting) return;
    [isStale, isResting] = [false, true];
    timer = setTimeout(() => catchUp((isResting = false)), milliseconds);
    refresh.soon();
  }

  const observer = new IntersectionObserver((entries) =>
    catchUp((isOnScreen = entries.at(-1).isIntersecting)),
  );
  observer.observe(node);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    clearTimeout(timer);
  });

  function follow(job) {
    const [before, steps] = [version, job.progress.steps];
    version = { steps, ended: !isActive(job) && job.finished_at };
    if (!before || (before.steps === steps && before.ended === version.ended)) return;
    // The first draws and the last are worth showing at once.
    isStale = before.steps > 0 && !version.ended;
    if (isStale) catchUp();
    else refresh();
  }

  return { refresh, follow };
}
