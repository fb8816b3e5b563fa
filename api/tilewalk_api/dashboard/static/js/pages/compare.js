// Several jobs side by side: their marginals overlaid, their evidence and their LOO.

import { rememberQuery, setTitle } from "../core/addresses.js";
import { address, get } from "../core/api.js";
import { debounced, element, fill, update } from "../core/dom.js";
import { moment } from "../core/format.js";
import { watch } from "../core/polling.js";
import { figure } from "../plots/figure.js";
import { marginalPlot } from "../plots/marginals.js";
import { loadPlotly, swatch } from "../plots/plotly.js";
import { leftOutNote } from "../plots/titles.js";
import { EVIDENCE_COLUMNS, evidenceCells, evidenceNotes } from "../widgets/evidence.js";
import {
  isActive,
  jobLink,
  jobName,
  priorBadge,
  statusBadge,
  verdictBadge,
} from "../widgets/job-state.js";
import { LOO_COLUMNS, looCells, looNotes } from "../widgets/loo.js";
import { button, card, heading, hint, searchBox, table } from "../widgets/parts.js";
import { empty, failure, loading, notice, quiet } from "../widgets/states.js";
import { valueChoice, valuePicker } from "../widgets/value-picker.js";

export const MOST_COMPARED = 8;

/** Jobs of one name, such as a job and its edit, are told apart by the start of their ids. */
function titleOf(job, entries) {
  const namesakes = entries.filter((entry) => entry.job && jobName(entry.job) === jobName(job));
  return namesakes.length > 1 ? `${jobName(job)} (${job.id.slice(0, 8)})` : jobName(job);
}

function jobCell({ job, own_line: line }, place) {
  return element(
    "div.compared",
    {},
    element("span", {}, swatch(place), job ? jobLink(job) : "No such job"),
    job && [
      verdictBadge(job) ?? statusBadge(job),
      priorBadge(job),
      element("span.detail", {}, moment(job.created_at)),
      line && element("code.detail", { title: "Not all of the other models have this line" }, line),
    ],
  );
}

function jobsTable(entries, loo, remove) {
  const evidences = entries.map((entry) => entry.log_evidence).filter(Boolean);
  const columns = {
    Job: "job",
    ...(evidences.length ? EVIDENCE_COLUMNS : {}),
    ...(loo?.jobs.length ? LOO_COLUMNS : {}),
    Remove: "choice number",
  };
  const rows = entries.map((entry, place) => {
    const { id, job } = entry;
    const removal = button("Remove", () => remove(id), "link");
    removal.ariaLabel = `Remove ${job ? jobName(job) : id}`;
    const cells = [
      jobCell(entry, place),
      ...(evidences.length ? evidenceCells(evidences, entry.log_evidence) : []),
      ...(loo?.jobs.length ? looCells(loo.jobs, id) : []),
      removal,
    ];
    return { key: id, cells };
  });
  return [
    table("Compared jobs", columns, rows),
    entries.some(({ job }) => job && !job.converged) &&
      notice(
        "warning",
        "Not all of these jobs have converged, so a difference between them may not be real.",
      ),
    looNotes(loo, (id) => jobName(entries.find((entry) => entry.id === id)?.job ?? { id })),
    evidenceNotes(evidences),
  ];
}

function jobFinder(signal, ids, add) {
  const list = element("div.found", {}, loading());
  let jobs = [];
  const offer = (job) =>
    element(
      "button",
      { type: "button", "data-key": job.id, onclick: () => add(job.id) },
      `+ ${jobName(job)}`,
      element("span.detail", {}, moment(job.created_at, { second: "2-digit" })),
    );
  function render() {
    const others = jobs.filter((job) => !ids.includes(job.id)).slice(0, MOST_COMPARED);
    if (ids.length >= MOST_COMPARED)
      update(list, hint(`Up to ${MOST_COMPARED} jobs can be compared.`));
    else update(list, others.length ? others.map(offer) : hint("No other job matches."));
  }
  const refresh = watch(signal, {
    load: () =>
      get(address("v1/jobs", { search: search.value.trim(), limit: 2 * MOST_COMPARED }), {
        signal,
      }),
    show: (page) => render((jobs = page.jobs)),
    fail: (error) => update(list, failure(error, refresh)),
  });
  const search = searchBox("Find a job", { oninput: debounced(signal, 200, refresh) });
  return { node: card("Add a job", search, list), render };
}

export function comparePage({ signal, query }) {
  setTitle("Compare");
  const ids = [...new Set(query.getAll("job"))].slice(0, MOST_COMPARED);
  const choice = valueChoice(query.getAll("value"), changed);
  let [entries, loo] = [[], null];
  let scored = []; // the jobs that have ended with draws, each with its steps
  const [listed, state] = [element("div.stack.tight", {}, loading()), element("div")];
  const plot = figure(signal, marginalPlot);
  const picker = valuePicker(signal, choice, (search) =>
    get(address("ui/comparison/values", { job: ids, search }), { signal }),
  );
  const marginals = card("Marginals", null, picker, state, plot.node);
  marginals.hidden = true;

  function changed() {
    rememberQuery({ job: ids, value: choice.asked });
    finder.render();
    refresh();
  }

  function changeJobs(change) {
    change();
    picker.open = false; // it lists its values afresh when it is opened
    changed();
  }

  async function load() {
    if (!ids.length) return { jobs: [], names: [] };
    const [comparison] = await Promise.all([
      get(address("ui/comparison", { job: ids, names: choice.asked }), { signal }),
      loadPlotly(),
    ]);
    return comparison;
  }

  function list() {
    const remove = (id) => ids.includes(id) && changeJobs(() => ids.splice(ids.indexOf(id), 1));
    const invitation = empty(
      "Nothing to compare yet",
      "Add two or more jobs below, or tick them in the list of jobs.",
    );
    update(listed, entries.length ? jobsTable(entries, loo, remove) : invitation);
  }

  // LOO takes seconds, so it is asked for apart, and only when its answer would change.
  const score = watch(signal, {
    load: async () => {
      const job = scored.map(([id]) => id);
      return job.length < 2
        ? null
        : { ...(await get(address("ui/comparison/loo", { job }), { signal })) };
    },
    show: (reply) => (reply || loo) && list((loo = reply)),
    fail: (error) => list((loo = { jobs: [], refused: error.message })),
  });

  function scoreIfChanged() {
    const ended = entries
      .filter(({ job }) => job?.progress.steps && !isActive(job))
      .map(({ id, job }) => [id, job.progress.steps]);
    if (String(ended) === String(scored)) return;
    [scored, loo] = [ended, ended.length < 2 ? null : { jobs: [], isAwaited: true }];
    score();
  }

  async function show({ jobs: found, names }) {
    entries = found.map((entry) => ({
      ...entry,
      job: entry.job && { ...entry.job, name: titleOf(entry.job, found) },
    }));
    choice.showing(names);
    scoreIfChanged();
    list();
    [marginals.hidden, plot.node.hidden] = [!entries.length, !names.length];
    const leftOut = leftOutNote(entries.flatMap(({ values }) => values));
    fill(state, names.length ? leftOut && hint(leftOut) : quiet("No draws have been stored."));
    const jobs = entries.map(({ job, values }) => ({ name: job ? jobName(job) : "", values }));
    if (names.length) await plot.show({ names, jobs });
  }

  const refresh = watch(signal, {
    load,
    show,
    fail: (error) => update(listed, failure(error, refresh)),
    every: ({ jobs }) => (jobs.some(({ job }) => job && isActive(job)) ? 3000 : null),
  });
  const finder = jobFinder(signal, ids, (id) => ids.includes(id) || changeJobs(() => ids.push(id)));
  return [heading("Compare"), element("div.card", {}, listed), marginals, finder.node];
}
