// The draft's data: files that are dropped or chosen, and the columns that were read from them.

import { element, fill } from "../../core/dom.js";
import { openDialog } from "../../widgets/dialog.js";
import { button, card, checkbox, field, hint, select } from "../../widgets/parts.js";
import { notice } from "../../widgets/states.js";
import { columnsTable } from "./columns.js";
import { library } from "./library.js";
import { upload } from "./upload.js";

function readingFields() {
  const text = (name, placeholder) => element("input", { type: "text", name, placeholder });
  return [
    field("Column names", text("columns", "x,y,yerr"), "For a table with no header."),
    field(
      "Lines to skip",
      element("input", { type: "number", name: "skip_rows", min: 0 }),
      "From the top of the file.",
    ),
    field("Name of one array", text("name"), "Reads the whole file as one."),
    field(
      "Decimal mark",
      select({ "": "as found", ".": "point", ",": "comma" }, "", { name: "decimal" }),
    ),
    field("Sheet", text("sheet", "the first"), "Of a workbook."),
  ];
}

export function dataPart(signal, draft, changed) {
  const [sources, uploads] = [element("div.stack"), element("div.stack.tight", { role: "status" })];
  const pending = new Set();

  function edit(change) {
    change();
    render();
    changed();
  }

  const forget = (id) =>
    edit(() => (draft.datasets = draft.datasets.filter((dataset) => dataset.id !== id)));

  function use(dataset) {
    // A file that has all the columns of an example's data is meant to take its place.
    const isReplaced = Object.keys(draft.inline?.variables ?? {}).every((name) =>
      Object.hasOwn(dataset.variables, name),
    );
    if (isReplaced) draft.inline = null;
    edit(
      () => (draft.datasets = [...draft.datasets.filter(({ id }) => id !== dataset.id), dataset]),
    );
    stored.reload();
  }

  function askHowToRead(file, row) {
    const fields = element("div.fields", {}, readingFields());
    async function act() {
      const options = [...fields.querySelectorAll("[name]")].map(({ name, value }) => [
        name,
        value.trim(),
      ]);
      use(await upload(file, Object.fromEntries(options), signal));
      row.remove();
    }
    openDialog(signal, { title: `Read ${file.name}`, content: fields, action: "Read", act });
  }

  async function add(file) {
    const row = element("div", {}, element("p.hint.loading", {}, `Reading ${file.name}…`));
    const work = upload(file, {}, signal);
    uploads.append(row);
    pending.add(work);
    try {
      use(await work);
      row.remove();
    } catch (error) {
      const again =
        error.status === 422
          ? button("Say how to read it", () => askHowToRead(file, row))
          : button("Try again", () => add(file, row.remove()));
      const tools = element(
        "div.tools",
        {},
        again,
        button("Dismiss", () => row.remove()),
      );
      fill(row, notice("bad", `${file.name}: ${error.message}`, tools));
    }
    pending.delete(work);
  }

  function askForPrefix(dataset) {
    const prefix = element("input", { type: "text", value: dataset.prefix, autocapitalize: "off" });
    const content = field(
      "Prefix",
      prefix,
      "With the prefix a, the column flux is a_flux. Two files may then share column names.",
    );
    const act = () => edit(() => (dataset.prefix = prefix.value.trim()));
    openDialog(signal, { title: `Prefix for ${dataset.filename}`, content, action: "Set", act });
  }

  function source(title, { variables, prefix, warnings = [] }, tools) {
    return element(
      "div.source",
      { role: "group", "aria-label": title },
      element("header", {}, element("strong", {}, title), tools),
      columnsTable(title, variables, prefix),
      warnings.map((warning) => notice("warning", warning.message)),
    );
  }

  function render() {
    const { inline, datasets } = draft;
    const cells = [inline, ...datasets].flatMap((each) => Object.values(each?.variables ?? {}));
    const onchange = ({ target }) => changed((draft.drop_missing = target.checked));
    const dropping = checkbox("Drop rows in which a column that the model uses is missing", {
      checked: draft.drop_missing,
      onchange,
    });
    fill(
      sources,
      inline &&
        source(
          inline.title,
          inline,
          button("Remove", () => edit(() => (draft.inline = null)), "link"),
        ),
      datasets.map((dataset) =>
        source(dataset.filename, dataset, [
          button("Prefix", () => askForPrefix(dataset), "link"),
          button("Remove", () => forget(dataset.id), "link"),
        ]),
      ),
      (draft.drop_missing || cells.some((variable) => variable.missing)) && dropping,
    );
  }

  function onchange() {
    [...chooser.files].forEach(add);
    chooser.value = ""; // so that the same file, once mended, can be chosen again
  }

  const chooser = element("input", { type: "file", multiple: true, hidden: true, onchange });
  const drop = element(
    "div.drop",
    {},
    element(
      "p",
      {},
      "Drop a data file here, or ",
      button("choose one", () => chooser.click(), "link"),
    ),
    hint("CSV or another text table, Excel, JSON, .npy or .npz"),
    chooser,
  );
  const stored = library(signal, { use, forget });
  const node = card("Data", null, drop, uploads, sources, stored.node);

  // The whole window takes a drop, since a near miss would open the file in place of the page.
  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      node.classList.toggle("dragging", type === "dragover");
      if (type === "drop") [...event.dataTransfer.files].forEach(add);
    };
    window.addEventListener(type, listener, { signal });
  }

  return { node, render, uploaded: () => Promise.all(pending) };
}
