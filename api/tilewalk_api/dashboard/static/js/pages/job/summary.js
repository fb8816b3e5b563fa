// The summary table, a page of values at a time.

import { address, get } from "../../core/api.js";
import { debounced, element, update } from "../../core/dom.js";
import { count, MISSING, plusMinus, rounded, roundedQuantiles } from "../../core/format.js";
import { card, hint, pager, searchBox, table } from "../../widgets/parts.js";
import { failure, loading, quiet } from "../../widgets/states.js";
import { following } from "./following.js";

const PAGE_SIZE = 20;
const LARGEST_RHAT = 1.01;
const QUANTILES = { q05: "5%", q16: "16%", q50: "Median", q84: "84%", q95: "95%" };
const COLUMNS = Object.fromEntries([
  ["Value", "value"],
  ...["Mean", "SD", ...Object.values(QUANTILES), "ESS", "R-hat"].map((title) => [title, "number"]),
]);

const flagged = (text, isPoor, why) =>
  isPoor ? element("span.poor", { title: why }, text, " !") : text;

// The checks allow for chance among many values, so those of a converged job may pass this one.
function row(value, targetEss, converged) {
  const { name, label, sd, ess, rhat } = value;
  const cells = [
    [element("code", {}, name), label && element("span.detail", {}, label)],
    ...rounded([value.mean, sd], sd),
    ...roundedQuantiles(
      Object.keys(QUANTILES).map((key) => value[key]),
      sd,
    ),
    flagged(count(ess), ess !== null && ess < targetEss, "Below the target"),
    flagged(rhat?.toFixed(3) ?? MISSING, !converged && rhat >= LARGEST_RHAT, "The chains disagree"),
  ];
  return { key: name, cells };
}

const evidenceLine = (evidence) =>
  element("p", {}, "Log evidence: ", element("strong", {}, plusMinus(evidence)));

export function summaryPart({ id, signal }) {
  const body = element("div.stack.tight", {}, loading());
  let [offset, targetEss, converged] = [0, 0, false];
  const turn = (pages) => {
    offset = Math.max(0, offset + pages * PAGE_SIZE);
    refresh();
  };
  const search = searchBox("Find a value", {
    hidden: true,
    oninput: debounced(signal, 150, () => turn(-Infinity)),
  });
  const node = card("Summary", search, body);

  function show({ values, matches, total, log_evidence: evidence }) {
    search.hidden = total <= PAGE_SIZE;
    if (!total) return update(body, quiet("No draws have been stored."));
    const paging = pager(
      `${count(offset + 1)} to ${count(offset + values.length)} of ${count(matches)}`,
      {
        Previous: { possible: offset > 0, go: () => turn(-1) },
        Next: { possible: offset + PAGE_SIZE < matches, go: () => turn(1) },
      },
    );
    update(
      body,
      matches
        ? table(
            "Summary table",
            COLUMNS,
            values.map((value) => row(value, targetEss, converged)),
          )
        : quiet("No value matches."),
      matches > PAGE_SIZE && paging,
      evidence && evidenceLine(evidence),
      hint(
        `ESS is what the draws are worth in independent ones; the target is ${count(targetEss)}. `,
        `R-hat is near 1 when the chains agree. Derived values do not count in the verdict.`,
      ),
    );
  }

  const { refresh, follow } = following(signal, node, 1000, {
    load: () =>
      get(
        address(`ui/jobs/${id}/summary`, { search: search.value.trim(), offset, limit: PAGE_SIZE }),
        { signal },
      ),
    show,
    fail: (error) => update(body, failure(error, refresh)),
  });
  return {
    node,
    show(job) {
      targetEss = job.sampler.target_ess;
      converged = job.converged;
      follow(job);
    },
  };
}
