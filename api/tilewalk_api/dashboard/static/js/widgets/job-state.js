// A job's name, status, verdict and progress, the same wherever it is listed.

import { jobAddress } from "../core/addresses.js";
import { element } from "../core/dom.js";
import { capitalised, count, counted, duration, percent } from "../core/format.js";
import { badge } from "./parts.js";

const PHASES = { queued: "Starting", start: "Finding a start", warmup: "Warming up" };
const TONES = { running: "busy", failed: "bad" };

export const isActive = (job) => job.status === "queued" || job.status === "running";
export const jobName = (job) => job.name?.trim() || `Job ${job.id.slice(0, 8)}`;
export const jobLink = (job) => element("a.name", { href: jobAddress(job.id) }, jobName(job));
/** The warning of a job that no device will take for now. */
export const haltOf = (job) => job.warnings.find(({ code }) => code === "no_device");
const isPaused = (job) => job.status === "running" && haltOf(job);

export const statusBadge = (job) =>
  isPaused(job)
    ? badge("warning", "Paused")
    : badge(TONES[job.status] ?? "neutral", capitalised(job.status));

export function verdictBadge(job) {
  if (job.converged === null) return null;
  return job.converged ? badge("good", "Converged") : badge("warning", "Not converged");
}

/** A job of the prior converges too, and its draws must not pass for a posterior's. */
export const priorBadge = (job) => job.sampler.prior_only && badge("warning", "Prior only");

export function progressText(job) {
  const { phase, steps, fraction, eta_seconds: left } = job.progress;
  const place = job.queue_position;
  if (job.status === "queued")
    return place ? `Number ${count(place)} in the queue` : "Waiting for a device";
  if (isPaused(job)) return `Waiting for a ${job.device} device`;
  if (!isActive(job)) return `${counted(steps, "step")} in ${duration(job.timings.total)}`;
  if (job.progress.expected_calls) {
    const calls = `${count(job.stats.evaluations)} of about ${count(job.progress.expected_calls)}`;
    const doing = phase === "waiting" ? "Waiting for your likelihood" : "Choosing points";
    return `${doing} · ${calls} calls`;
  }
  if (!steps || fraction === null) return PHASES[phase] ?? "Sampling";
  return percent(fraction) + (left === null ? "" : ` · about ${duration(Math.max(left, 1))} left`);
}

export function progressBar(job) {
  const value = job.progress.steps ? job.progress.fraction : null;
  return (
    job.status === "running" &&
    !isPaused(job) &&
    element("progress", { value, "aria-label": "Progress" })
  );
}
