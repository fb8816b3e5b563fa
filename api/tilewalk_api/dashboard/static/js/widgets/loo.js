// A comparison by leave-one-out cross-validation: its columns in a table of jobs, and its notes.

import { element } from "../core/dom.js";
import { MISSING, count, plusMinus } from "../core/format.js";
import { hint } from "./parts.js";
import { notice, prose } from "./states.js";

export const LOO_COLUMNS = {
  "LOO difference": "number",
  "LOO elpd": "number",
  "Largest Pareto k": "number",
};

const withError = (value, error) => plusMinus({ value, error: error || 0.1 });

/** `scores` has the best job first. */
export function looCells(scores, id) {
  const own = scores.find((score) => score.id === id);
  if (!own) return Object.keys(LOO_COLUMNS).map(() => MISSING);
  return [
    own === scores[0] ? "best" : withError(own.elpd_diff, own.se_diff),
    withError(own.elpd, own.se),
    own.pareto_k.max?.toFixed(2).replace("-", "−") ?? "∞",
  ];
}

export function looNotes(loo, nameOf) {
  if (!loo) return [];
  if (loo.isAwaited) return element("p.hint", { role: "status" }, "Computing LOO…");
  if (loo.refused) return notice("warning", `There is no comparison by LOO. ${loo.refused}`);
  if (!loo.jobs.length) return [];
  const ofJobs = loo.jobs.flatMap((job) =>
    job.warnings
      .filter(({ code }) => code !== "not_converged") // the page has said so
      .map(({ message }) => `${nameOf(job.id)}: ${message}`),
  );
  const [{ units, unit }] = loo.jobs;
  return [
    [...loo.warnings.map(({ message }) => message), ...ofJobs].map((text) =>
      notice("warning", text),
    ),
    hint(
      prose(
        `LOO scores how well each of ${count(units)} units, ${unit}, is predicted when it is left out. A difference under 4, or within two errors, does not tell the models apart.`,
      ),
    ),
  ];
}
