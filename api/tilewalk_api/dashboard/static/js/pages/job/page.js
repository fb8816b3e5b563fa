// One job. Only the job itself is polled; the other parts reload when it has new draws.

import { pageAddress, rememberQuery, setTitle } from "../../core/addresses.js";
import { get } from "../../core/api.js";
import { element, fill, update } from "../../core/dom.js";
import { moment } from "../../core/format.js";
import { watch } from "../../core/polling.js";
import { isActive, jobName, priorBadge, statusBadge } from "../../widgets/job-state.js";
import { linkButton } from "../../widgets/parts.js";
import { empty, failure, loading } from "../../widgets/states.js";
import { valueChoice } from "../../widgets/value-picker.js";
import { actions } from "./actions.js";
import { modelPart } from "./model.js";
import { plotParts } from "./plots.js";
import { summaryPart } from "./summary.js";
import { timingsPart } from "./timings.js";
import { verdictPart } from "./verdict.js";

function title(job) {
  const group =
    job.group &&
    element("a", { href: pageAddress("jobs", { group: job.group }) }, `in ${job.group}`);
  const details = [
    job.owner,
    group,
    job.device,
    moment(job.created_at),
    element("code", {}, job.id),
  ];
  return [
    element("h1", {}, jobName(job)),
    element(
      "p.details",
      {},
      statusBadge(job),
      priorBadge(job),
      details.filter(Boolean).map((detail) => element("span", {}, detail)),
    ),
  ];
}

/** Each part is `{node, show(job)}`. */
function layOut(page, context) {
  const named = element("div.title");
  const tools = actions(context);
  const [verdict, summary, timings, model] = [verdictPart, summaryPart, timingsPart, modelPart].map(
    (part) => part(context),
  );
  const plots = plotParts(context);
  fill(
    page,
    element("header.page-head", {}, named, tools.node),
    verdict.node,
    summary.node,
    plots.node,
    element("div.columns", {}, timings.node, model.node),
  );
  const heading = { show: (job) => update(named, title(job)) };
  return [heading, tools, verdict, summary, plots, timings, model];
}

export function jobPage({ signal, query, match: [, id] }) {
  setTitle("Job");
  const page = element("div.stack", {}, loading());
  let parts, shownParts;
  const refresh = watch(signal, {
    load: () => get(`v1/jobs/${id}`, { signal }),
    show(job) {
      if (!parts) {
        shownParts = new AbortController();
        parts = layOut(page, {
          id,
          choice: valueChoice(query.getAll("value"), (value) => rememberQuery({ value })),
          refresh,
          signal: AbortSignal.any([signal, shownParts.signal]),
        });
      }
      setTitle(jobName(job));
      for (const part of parts) part.show(job);
    },
    fail(error) {
      shownParts?.abort();
      parts = null;
      const back = linkButton("All jobs", pageAddress("jobs"));
      const missing = empty(
        "No such job",
        "It may have been deleted, or belong to someone else.",
        back,
      );
      fill(page, element("div.card", {}, error.status === 404 ? missing : failure(error, refresh)));
    },
    // A job that has ended may still be extended or deleted from elsewhere.
    every: (job) => (isActive(job) ? 500 : 5000),
  });
  return page;
}
