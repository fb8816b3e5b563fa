// Asks before deleting jobs, and names each with the room that it takes.

import { send } from "../core/api.js";
import { element } from "../core/dom.js";
import { bytes, counted } from "../core/format.js";
import { openDialog } from "./dialog.js";
import { jobName } from "./job-state.js";

/** Waits out a limit on the rate of requests. A job that is gone already is no error. */
async function remove(id) {
  try {
    await send("DELETE", `v1/jobs/${id}`);
  } catch (error) {
    if (error.status === 404) return;
    if (!error.retrySeconds) throw error;
    await new Promise((resolve) => setTimeout(resolve, 1000 * error.retrySeconds));
    await remove(id);
  }
}

/** Calls `ondeleted` with each job. Closing the dialog spares those that are left. */
export function openDeletion(signal, jobs, ondeleted) {
  const freed = bytes(jobs.reduce((sum, job) => sum + job.stored_bytes, 0));
  const item = (job) =>
    element("li", {}, jobName(job), " ", element("span.detail", {}, bytes(job.stored_bytes)));
  const dialog = openDialog(signal, {
    title: `Delete ${jobs.length === 1 ? "this job" : counted(jobs.length, "job")}?`,
    content: [
      element("ul.listed", {}, jobs.map(item)),
      element("p", {}, `All the draws will be removed for good, which frees ${freed}.`),
    ],
    action: "Delete",
    kind: "danger",
    async act() {
      for (const job of jobs) {
        if (!dialog.isOpen()) return;
        await remove(job.id);
        ondeleted(job);
      }
    },
  });
}
