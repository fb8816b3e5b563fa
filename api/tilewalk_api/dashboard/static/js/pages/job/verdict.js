// Whether the results can be trusted, in plain words, and the job's warnings.

import { element, update } from "../../core/dom.js";
import { count, counted, duration } from "../../core/format.js";
import { haltOf, isActive, progressBar, progressText } from "../../widgets/job-state.js";
import { hint } from "../../widgets/parts.js";
import { notice, prose } from "../../widgets/states.js";

/** Gives the tone, the headline and the explanation. */
function verdict(job) {
  const steps = counted(job.progress.steps, "step");
  const kept = job.progress.steps ? `The draws of its ${steps} are kept` : "It had stored no draws";
  if (job.status === "queued") return ["neutral", "Queued", `${progressText(job)}.`];
  if (job.status === "running" && haltOf(job))
    return ["warning", "Paused", `${kept}, and everything below is provisional.`];
  if (job.status === "running") {
    const goal = job.sampler.steps
      ? `It stops at ${counted(job.sampler.steps, "step")}`
      : "It stops once it has converged";
    const limit = job.sampler.max_seconds
      ? `, or after ${duration(job.sampler.max_seconds)} on the device`
      : "";
    return ["busy", "Running", `${goal}${limit}. Until then, everything below is provisional.`];
  }
  if (job.status === "failed") return ["bad", "Failed", `${kept}.`];
  if (job.converged) {
    const what = job.sampler.prior_only ? "the prior alone, as was asked" : "the model's posterior";
    const passed = `every parameter has at least ${count(job.sampler.target_ess)} effective draws, and passed every check`;
    const caveat = job.warnings.length ? " Read the warnings before you use them." : "";
    const headline = job.status === "cancelled" ? "Cancelled, but converged" : "Converged";
    return [
      "good",
      headline,
      `After ${steps}, ${passed}. The numbers below describe ${what}.${caveat}`,
    ];
  }
  if (job.status === "cancelled") {
    return [
      "warning",
      job.converged === false ? "Cancelled before it converged" : "Cancelled",
      `${kept}. Extend the job to go on from there.`,
    ];
  }
  return [
    "warning",
    "Not converged",
    `After ${steps}, the checks have not passed. Do not rely on the numbers below.`,
  ];
}

export function verdictPart() {
  const words = element("div", { role: "status" });
  const [progress, notices] = [element("div.meter"), element("div.stack.tight")];
  const node = element("section", { "aria-label": "Verdict" }, words, progress, notices);
  return {
    node,
    show(job) {
      const [tone, headline, explanation] = verdict(job);
      const steps = job.progress.steps > 0 && ` · ${counted(job.progress.steps, "step")}`;
      node.className = `card verdict ${tone}`;
      update(words, element("h2", {}, headline), element("p", {}, explanation));
      update(
        progress,
        job.status === "running" &&
          !haltOf(job) && [progressBar(job), element("span", {}, progressText(job), steps)],
      );
      update(
        notices,
        job.error && notice("bad", job.error.message),
        isActive(job) &&
          job.progress.expected_calls > 0 &&
          hint(
            prose(
              `It goes on while \`tilewalk evaluate ${job.id} FILE.py:NAME\` or your script computes its likelihood.`,
            ),
          ),
        job.warnings.map((warning) =>
          notice("warning", warning.message.replace("`max_seconds`", "its time limit")),
        ),
      );
    },
  };
}
