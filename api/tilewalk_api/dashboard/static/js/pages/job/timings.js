// Where the job's time went, and how its sampler was set.

import { element, update } from "../../core/dom.js";
import { count, duration, percent } from "../../core/format.js";
import { card, facts } from "../../widgets/parts.js";

const PHASES = {
  queue: "Waiting in the queue",
  compile: "Compiling",
  load: "Loading",
  start: "Finding a start",
  warmup: "Warming up",
  sampling: "Sampling",
  store: "Storing draws",
  diagnose: "Checking convergence",
};

function bars(timings) {
  const spent = Object.entries(PHASES).map(([phase, title]) => [title, timings[phase]]);
  const rest = timings.total - spent.reduce((sum, [, seconds]) => sum + seconds, 0);
  const rows = [...spent, ["Other", Math.max(rest, 0)]];
  const longest = Math.max(...rows.map(([, seconds]) => seconds)) || 1;
  return rows.map(([title, seconds]) => [
    element("dt", {}, title),
    element(
      "dd",
      {},
      element(
        "span.track",
        {},
        element("span", { style: { width: `${(100 * seconds) / longest}%` } }),
      ),
      element("span", {}, duration(seconds)),
    ),
  ]);
}

function settings({ sampler, stats, version }) {
  const moves =
    typeof sampler.moves === "string" ? sampler.moves : Object.keys(sampler.moves).join(", ");
  return facts({
    Walkers: `${count(sampler.ensembles)} × ${count(sampler.walkers)}`,
    Moves: moves,
    Acceptance: stats.acceptance === null ? null : percent(stats.acceptance),
    "Warm-up steps": sampler.warmup === null ? null : count(sampler.warmup),
    Thinning: sampler.thin,
    Temperatures: sampler.temperatures === 1 ? null : sampler.temperatures,
    Evaluations: stats.evaluations === null ? null : count(stats.evaluations),
    Gradients: stats.gradients ? count(stats.gradients) : null,
    Divergences: stats.gradients ? count(stats.divergences) : null,
    "Stored in full": sampler.keep ? sampler.keep.join(", ") || "nothing" : null,
    Seed: String(sampler.seed),
    Version: version,
  });
}

export function timingsPart() {
  const [total, body] = [element("span.hint"), element("div.stack")];
  return {
    node: card("Where the time went", total, body),
    show(job) {
      update(total, `${duration(job.timings.total)} in all`);
      update(body, element("dl.bars", {}, bars(job.timings)), settings(job));
    },
  };
}
