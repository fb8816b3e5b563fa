// The files that the user has uploaded before, to use again or to delete.

import { address, get, send } from "../../core/api.js";
import { element, update } from "../../core/dom.js";
import { bytes, counted, moment } from "../../core/format.js";
import { watch } from "../../core/polling.js";
import { button, hint, pager } from "../../widgets/parts.js";
import { failure, loading } from "../../widgets/states.js";

const PAGE_SIZE = 8;
const LISTED_COLUMNS = 6;

function details({ created_at: created, stored_bytes: size, owner, variables }) {
  const names = Object.keys(variables);
  const rows = Math.max(...Object.values(variables).map(({ shape }) => shape[0] ?? 1));
  const listed =
    names.slice(0, LISTED_COLUMNS).join(", ") + (names.length > LISTED_COLUMNS ? ", …" : "");
  return [
    [moment(created, { second: "2-digit" }), bytes(size), owner].filter(Boolean).join(" · "),
    `${counted(rows, "row")}, ${counted(names.length, "column")}: ${listed}`,
  ];
}

export function library(signal, { use, forget }) {
  const list = element("div.stack.tight", {}, loading());
  const cursors = [];
  let refresh, next;
  const fail = (error) => update(list, failure(error, refresh));

  async function remove({ id }) {
    try {
      await send("DELETE", `v1/datasets/${id}`);
    } catch (error) {
      if (error.status !== 404) return fail(error);
    }
    forget(id);
    refresh();
  }

  const row = (dataset) =>
    element(
      "div.stored",
      { "data-key": dataset.id, role: "group", "aria-label": dataset.filename },
      element(
        "span",
        {},
        dataset.filename,
        details(dataset).map((text) => element("span.detail", {}, text)),
      ),
      button("Use", () => use(dataset), "link"),
      button(
        "Delete",
        () =>
          confirm(`Delete ${dataset.filename}? Jobs that used it keep their own copy.`) &&
          remove(dataset),
        "link",
      ),
    );

  function show(page) {
    next = page.next;
    const paging = pager("", {
      Newer: { possible: cursors.length > 0, go: () => refresh(cursors.pop()) },
      Older: {
        possible: next !== null,
        go: () => next !== cursors.at(-1) && refresh(cursors.push(next)),
      },
    });
    const rows = page.datasets.length ? page.datasets.map(row) : hint("No files are stored.");
    update(list, rows, (next !== null || cursors.length > 0) && paging);
  }

  function reload() {
    if (!node.open) return;
    const load = () =>
      get(address("v1/datasets", { limit: PAGE_SIZE, cursor: cursors.at(-1) }), { signal });
    refresh ??= watch(signal, { load, show, fail });
    refresh();
  }

  const node = element(
    "details",
    { ontoggle: reload },
    element("summary", {}, "Files uploaded before"),
    list,
  );
  return { node, reload };
}
