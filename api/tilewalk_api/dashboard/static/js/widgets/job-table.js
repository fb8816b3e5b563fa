// A table of jobs. On a phone, the style sheet sets each row as a small card.

import { pageAddress } from "../core/addresses.js";
import { element } from "../core/dom.js";
import { bytes, counted, moment } from "../core/format.js";
import {
  jobLink,
  priorBadge,
  progressBar,
  progressText,
  statusBadge,
  verdictBadge,
} from "./job-state.js";
import { table } from "./parts.js";

const COLUMNS = {
  Job: "job",
  Status: "status",
  Verdict: "verdict",
  Progress: "progress",
  Device: "device",
  Size: "size",
  Submitted: "submitted",
};

function title(job, showOwner) {
  const group =
    job.group &&
    element("a", { href: pageAddress("jobs", { group: job.group }) }, `in ${job.group}`);
  const details = [showOwner && job.owner, group].filter(Boolean);
  return [jobLink(job), details.map((detail) => element("span.detail", {}, detail))];
}

function cells(job, showOwner) {
  const warnings = job.warnings.length;
  return [
    title(job, showOwner),
    statusBadge(job),
    [
      verdictBadge(job),
      priorBadge(job),
      warnings > 0 && element("span.detail", {}, counted(warnings, "warning")),
    ],
    [progressBar(job), progressText(job)],
    job.device,
    bytes(job.stored_bytes),
    element("time", { datetime: job.created_at }, moment(job.created_at)),
  ];
}

/** `choice(job)`, if given, makes a first cell by which the job is chosen. */
export function jobTable(label, jobs, { showOwner, choice }) {
  const rows = jobs.map((job) => ({
    key: job.id,
    cells: [...(choice ? [choice(job)] : []), ...cells(job, showOwner)],
  }));
  const columns = choice ? { Choose: "choice", ...COLUMNS } : COLUMNS;
  return element("div.jobs", { "data-key": label }, table(label, columns, rows));
}
