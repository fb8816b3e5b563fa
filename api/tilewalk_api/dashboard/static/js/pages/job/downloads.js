// Everything that a job can be saved as.

import { address } from "../../core/api.js";
import { download } from "../../core/download.js";
import { element } from "../../core/dom.js";
import { openDialog } from "../../widgets/dialog.js";
import { isActive, jobName } from "../../widgets/job-state.js";
import { button, hint } from "../../widgets/parts.js";

// Each entry is the button's text, the route below the job, and the end of the file's name.
const figure = (kind, names) =>
  ["png", "pdf", "svg"].map((type) => [
    type.toUpperCase(),
    address(`plots/${kind}.${type}`, { names }),
    `${kind}.${type}`,
  ]);
const downloads = (names) => ({
  Draws: [
    ["NumPy", "chain?format=npz", "chain.npz"],
    ["CSV", "chain?format=csv", "chain.csv"],
    ["JSON", "chain?format=json", "chain.json"],
    ["ArviZ", "chain?format=netcdf&chains=ensembles", "chain.nc"],
    [
      "ArviZ with log likelihood",
      "chain?format=netcdf&chains=ensembles&log_likelihood=true",
      "chain-log-likelihood.nc",
    ],
    ["emcee", "chain?format=emcee", "chain.h5"],
    ["CmdStan", "chain?format=stan_csv", "chain.zip"],
  ],
  "Corner plot": figure("corner", names),
  Traces: figure("trace", names),
  Fit: figure("fit"),
  Forest: figure("forest", names),
  Records: [
    ["Summary", "summary", "summary.json"],
    ["Model, data and seed", "spec", "spec.json"],
  ],
});

export function openDownloads({ id, signal, choice }, job) {
  const stem = jobName(job)
    .replace(/[^\p{L}\p{N}]+/gu, "-")
    .replace(/^-|-$/g, "");
  const short = [...stem].slice(0, 40).join("") || id;
  const status = element("p.hint", { role: "status" });

  function save(route, ending) {
    status.textContent = `Asked for ${short}-${ending}. Your browser shows its progress.`;
    download(`v1/jobs/${id}/${route}`, `${short}-${ending}`, (error) => {
      status.textContent = "";
      dialog.fail(error);
    });
  }

  const groups = Object.entries(downloads(choice.asked)).map(([title, entries]) =>
    element(
      "div.downloads",
      { role: "group", "aria-label": title },
      element("span", {}, title),
      element(
        "div.tools",
        {},
        entries.map(([text, route, ending]) => button(text, () => save(route, ending))),
      ),
    ),
  );
  const partial = isActive(job) && hint("The job has not ended, so these hold its draws so far.");
  const dialog = openDialog(signal, { title: "Download", content: [partial, groups, status] });
}
