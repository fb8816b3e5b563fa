// A comparison by evidence: its columns in a table of jobs, and its notes.

import { element } from "../core/dom.js";
import { MISSING, plusMinus } from "../core/format.js";
import { hint } from "./parts.js";
import { notice } from "./states.js";

export const EVIDENCE_COLUMNS = { "Log Bayes factor": "number", "Log evidence": "number" };

/** Evidences with equal `data` are of the same observations, and only those have a ratio. */
export function evidenceCells(all, own) {
  if (!own) return [MISSING, MISSING];
  const rivals = all.filter(({ data }) => data === own.data);
  const best = rivals.reduce((one, other) => (other.value > one.value ? other : one));
  const factor = { value: own.value - best.value, error: Math.hypot(own.error, best.error) };
  const text = rivals.length < 2 ? MISSING : own === best ? "highest" : plusMinus(factor);
  const hasOtherData = all.some(({ data }) => data);
  return [
    hasOtherData && rivals.length > 1
      ? [text, element("p.hint", {}, `for data ${own.data + 1}`)]
      : text,
    plusMinus(own),
  ];
}

export function evidenceNotes(all) {
  if (!all.length)
    return hint(
      "None of these jobs has an evidence. For one, run a model with proper priors and set Evidence to always.",
    );
  return [
    all.some(({ data }) => data) &&
      notice(
        "warning",
        "These jobs do not all observe the same values, and there is no Bayes factor between those that differ.",
      ),
    all.some((evidence) => !evidence.is_certain) &&
      notice(
        "warning",
        "These models do not all say which values they observe. Their Bayes factors hold only if they describe the same observations.",
      ),
    hint(
      "Each Bayes factor is against the highest evidence for the same data. It depends on the widths of the priors.",
    ),
  ];
}
