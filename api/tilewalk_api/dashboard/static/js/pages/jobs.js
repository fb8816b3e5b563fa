// The live list of jobs, with its filters and pages.

import { pageAddress, rememberQuery, setTitle } from "../core/addresses.js";
import { address, get } from "../core/api.js";
import { debounced, element, update } from "../core/dom.js";
import { count } from "../core/format.js";
import { watch } from "../core/polling.js";
import { openDialog } from "../widgets/dialog.js";
import { openDeletion } from "../widgets/job-deletion.js";
import { isActive, jobName } from "../widgets/job-state.js";
import { jobTable } from "../widgets/job-table.js";
import { button, heading, hint, linkButton, pager, searchBox, select } from "../widgets/parts.js";
import { empty, failure, loading } from "../widgets/states.js";
import { MOST_COMPARED } from "./compare.js";

const PAGE_SIZE = 25;
const STATUSES = {
  "": "Any status",
  queued: "Queued",
  running: "Running",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
};
const VERDICTS = { "": "Any verdict", true: "Converged", false: "Not converged" };
const FILTERS = ["search", "status", "converged", "group", "owner"];

export function jobsPage({ signal, query, session }) {
  setTitle("Jobs");
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query.get(name) ?? ""]));
  const cursors = query.getAll("cursor"); // of each page up to this one, so that Newer can go back
  const chosen = new Set(query.getAll("ticked"));
  const list = element("div", {}, loading());
  const [tools, chips, bar] = ["div.tools", "div.tools", "div.selection"].map((kind) =>
    element(kind),
  );
  let page;

  const refresh = watch(signal, {
    load: () =>
      get(address("v1/jobs", { ...filters, cursor: cursors.at(-1), limit: PAGE_SIZE }), { signal }),
    show(fresh) {
      page = fresh;
      render();
    },
    fail: (error) => update(list, failure(error, refresh)),
    every: ({ jobs }) => (jobs.some(isActive) ? 1000 : 2500),
  });

  const remember = () => rememberQuery({ ...filters, cursor: cursors, ticked: [...chosen] });

  function go() {
    remember();
    refresh();
  }

  function filter(name, value) {
    filters[name] = value;
    cursors.length = 0;
    renderTools();
    go();
  }

  function tick(ids, isTicked) {
    for (const id of ids) chosen[isTicked ? "add" : "delete"](id);
    remember();
    render();
  }

  const choice = (job) =>
    element("input", {
      type: "checkbox",
      "aria-label": `Select ${jobName(job)}`,
      checked: chosen.has(job.id),
      onchange: ({ target }) => tick([job.id], target.checked),
    });

  /** Some of the ticked jobs may be on other pages, and the dialog must name them too. */
  async function deleteChosen() {
    const jobs = [];
    for (const id of chosen) {
      try {
        jobs.push(
          page.jobs.find((job) => job.id === id) ??
            (await get(`v1/jobs/${encodeURIComponent(id)}`)),
        );
      } catch (error) {
        if (error.status !== 404)
          return openDialog(signal, { title: "Nothing was deleted" }).fail(error);
        tick([id], false);
      }
    }
    if (!jobs.length || signal.aborted) return;
    openDeletion(signal, jobs, ({ id }) => {
      tick([id], false);
      refresh.soon();
    });
  }

  function selection() {
    const compare = linkButton(
      `Compare ${chosen.size} selected`,
      pageAddress("compare", { job: [...chosen] }),
    );
    const deletion = button(`Delete ${chosen.size} selected`, deleteChosen, "risky");
    return element(
      "div.tools",
      {},
      chosen.size <= MOST_COMPARED && compare,
      deletion,
      button(
        "Select this page",
        () =>
          tick(
            page.jobs.map(({ id }) => id),
            true,
          ),
        "link",
      ),
      button("Select none", () => tick([...chosen], false), "link"),
    );
  }

  function renderTools() {
    update(
      tools,
      page?.jobs.length > 1 && hint("Tick jobs to compare or delete them"),
      linkButton("New job", pageAddress("new"), "primary"),
    );
    const set = ["group", "owner"].filter((name) => filters[name]);
    update(
      chips,
      set.map((name) => button(`${name}: ${filters[name]} ✕`, () => filter(name, ""), "chip")),
    );
  }

  function render() {
    renderTools();
    update(bar, chosen.size > 0 && selection());
    const first = cursors.length * PAGE_SIZE;
    const shown = page.jobs.length
      ? `Jobs ${count(first + 1)} to ${count(first + page.jobs.length)}`
      : "";
    const paging = pager(shown, {
      Newer: { possible: cursors.length > 0, go: () => go(cursors.pop()) },
      Older: {
        possible: page.next !== null,
        go: () => page.next !== cursors.at(-1) && go(cursors.push(page.next)),
      },
    });
    const rows = jobTable("Jobs", page.jobs, { showOwner: session.admin, choice });
    update(
      list,
      page.jobs.length ? rows : nothing(),
      (page.next !== null || cursors.length > 0) && paging,
    );
  }

  function nothing() {
    if (cursors.length || Object.values(filters).some(Boolean)) {
      return empty("No jobs match", "Try other words, or fewer filters.");
    }
    const start = linkButton("Start from an example", pageAddress("new"), "primary");
    return empty(
      "No jobs yet",
      "Write a model, give it data, and watch its posterior appear here.",
      start,
    );
  }

  const search = searchBox(
    `Search by name, group${session.user && session.admin ? ", owner" : ""} or id`,
    {
      value: filters.search,
      oninput: debounced(signal, 200, () => filter("search", search.value.trim())),
    },
  );
  const menu = (name, label, options) =>
    select(options, filters[name], {
      "aria-label": label,
      onchange: ({ target }) => filter(name, target.value),
    });

  renderTools();
  return [
    heading("Jobs", tools),
    element(
      "search.filters",
      {},
      search,
      menu("status", "Status", STATUSES),
      menu("converged", "Verdict", VERDICTS),
      chips,
    ),
    element("div.card.flush", {}, list),
    bar,
  ];
}
