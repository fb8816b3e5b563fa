// What can be done with a job: cancel, extend, download, edit and delete.

import { pageAddress } from "../../core/addresses.js";
import { send } from "../../core/api.js";
import { element, update } from "../../core/dom.js";
import { counted } from "../../core/format.js";
import { numberIn } from "../../core/numbers.js";
import { openDialog } from "../../widgets/dialog.js";
import { openDeletion } from "../../widgets/job-deletion.js";
import { isActive } from "../../widgets/job-state.js";
import { button, field, linkButton, select } from "../../widgets/parts.js";
import { openDownloads } from "./downloads.js";

const GOALS = { steps: "Steps in all", target_ess: "Effective sample size" };

/** A job that stopped short is offered its old goal, and any other twice that. */
function suggestedGoals({ sampler, progress, converged, status }) {
  const isShort = !isActive({ status }) && sampler.steps > progress.steps;
  const steps = isShort ? sampler.steps : 2 * Math.max(sampler.steps ?? 0, progress.steps, 500);
  return { steps, target_ess: (converged || isActive({ status }) ? 2 : 1) * sampler.target_ess };
}

function openExtension({ id, signal, refresh }, job) {
  const suggested = suggestedGoals(job);
  const amount = element("input", { type: "text", inputmode: "numeric", required: true });
  const suggest = () => (amount.value = suggested[goal.value]);
  const goal = select(GOALS, job.sampler.steps ? "steps" : "target_ess", { onchange: suggest });
  suggest();
  openDialog(signal, {
    title: "Extend this job",
    content: [
      element(
        "p",
        {},
        `It goes on from where it is, after ${counted(job.progress.steps, "step")}, and keeps its draws.`,
      ),
      element("div.fields", {}, field("Goal", goal), field("Amount", amount)),
    ],
    action: "Extend",
    async act() {
      const wanted = numberIn("Amount", amount.value, { least: 1, whole: goal.value === "steps" });
      const taken = job.progress.steps;
      if (goal.value === "steps" && wanted < taken)
        throw new Error(
          `Amount: This is the total, and the job has taken ${counted(taken, "step")}. Ask for more.`,
        );
      const body = JSON.stringify({ [goal.value]: wanted, after_steps: taken });
      const extended = await send("POST", `v1/jobs/${id}/extend`, body);
      if (!isActive(extended))
        throw new Error("The job has already been run to that goal. Ask for more.");
      refresh();
    },
  });
}

/** It needs no confirmation, since extending the job undoes it. */
async function cancel({ id, signal, refresh }) {
  try {
    await send("POST", `v1/jobs/${id}/cancel`);
    refresh();
  } catch (error) {
    if (!signal.aborted) openDialog(signal, { title: "The job was not cancelled" }).fail(error);
  }
}

export function actions(context) {
  const node = element("div.tools", { role: "group", "aria-label": "Actions" });
  let job;
  return {
    node,
    show(fresh) {
      job = fresh;
      update(
        node,
        isActive(job) && button("Cancel", () => cancel(context)),
        button("Extend", () => openExtension(context, job)),
        button("Download", () => openDownloads(context, job)),
        linkButton("Edit and run again", pageAddress("new", { from: job.id })),
        linkButton("Compare", pageAddress("compare", { job: job.id })),
        button(
          "Delete",
          () => openDeletion(context.signal, [job], () => location.replace(pageAddress("jobs"))),
          "risky",
        ),
      );
    },
  };
}
