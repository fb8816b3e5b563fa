// The files that the user has uploaded before, to use again or to delete.

import { address, get, send } from "../../core/api.js";
import { element, update } from "../../core/dom.js";
import { bytes } from "../../core/format.js";
import { watch } from "../../core/polling.js";
import { button, hint, pager } from "../../widgets/parts.js";
import { failure, loading } from "../../widgets/states.js";

const PAGE_SIZE = 8;

export function library(signal, { use, forget }) {
  const list = element("div.stack.tight", {}, loading());
  const cursors = [];
  let refresh, next;
  const fail = (error) => update(list, failure(error, refresh));

  async function remove({ id }) {
    try {
      await send("DELETE", `v1/datasets/${id}`);
      forget(id);
      refresh();
    } catch (error) {
      fail(error);
    }
  }

  const row = (dataset) =>
    element(
      "div.stored",
      { "data-key": dataset.id, role: "group", "aria-label": dataset.filename },
      element(
        "span",
        {},
        dataset.filename,
        " ",
        element(
          "span.detail",
          {},
          [bytes(dataset.stored_bytes), dataset.owner].filter(Boolean).join(" · "),
        ),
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
