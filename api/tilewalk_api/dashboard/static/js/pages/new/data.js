// The draft's data: files that are dropped or chosen, and the columns that were read from them.

import { element, fill } from "../../core/dom.js";
import { openDialog } from "../../widgets/dialog.js";
import { button, card, checkbox, field, hint } from "../../widgets/parts.js";
import { failure, notice } from "../../widgets/states.js";
import { columnsTable } from "./columns.js";
import { library } from "./library.js";
import { askHowToRead, optionsText, readingWarning, storedName, upload } from "./reading.js";
import { DROPPING } from "./refusals.js";

const PREFIX = /^([\p{L}_][\p{L}\p{N}_]*)?$/u;

export function dataPart(signal, draft, changed) {
  const [sources, uploads] = [element("div.stack"), element("div.stack.tight", { role: "status" })];
  const pending = new Set();
  const files = new Map(); // by their data sets' ids, to read them again
  const replaced = new Map(); // the data set that each took the place of

  function edit(change) {
    change();
    render();
    changed();
  }

  const forget = (id) =>
    edit(() => (draft.datasets = draft.datasets.filter((dataset) => dataset.id !== id)));

  const namesake = (filename) =>
    draft.datasets.findLast((dataset) => dataset.filename === filename);

  /** It takes the place, and the prefix, of the `earlier` data set if there is one. */
  function use(dataset, file, earlier = namesake(dataset.filename)) {
    if (draft.datasets.some(({ id }) => id === dataset.id)) return;
    // A file that has all the columns of an example's data is meant to take its place.
    const isReplaced = Object.keys(draft.inline?.variables ?? {}).every((name) =>
      Object.hasOwn(dataset.variables, name),
    );
    if (isReplaced) draft.inline = null;
    files.set(dataset.id, file);
    replaced.set(dataset.id, earlier);
    const others = draft.datasets.filter((other) => other !== earlier);
    edit(() => (draft.datasets = [...others, { ...dataset, prefix: earlier?.prefix }]));
    stored.reload();
  }

  function keepBoth(dataset) {
    const earlier = replaced.get(dataset.id);
    replaced.delete(dataset.id);
    delete dataset.prefix;
    edit(() => draft.datasets.splice(draft.datasets.indexOf(dataset), 0, earlier));
  }

  const readAgain = (dataset) =>
    askHowToRead(signal, { ...dataset, file: files.get(dataset.id) }, (fresh, file) =>
      use(fresh, file, dataset),
    );

  async function add(file) {
    const row = element("div", {}, element("p.hint.loading", {}, `Reading ${file.name}…`));
    const options = namesake(storedName(file))?.options ?? {};
    const work = upload(file, options, signal);
    uploads.append(row);
    pending.add(work);
    try {
      use(await work, file);
      row.remove();
    } catch (error) {
      const ask = () =>
        askHowToRead(signal, { filename: file.name, file, options }, (dataset) => {
          use(dataset, file);
          row.remove();
        });
      const again =
        error.status === 422
          ? button("Say how to read it", ask)
          : button("Try again", () => add(file, row.remove()));
      const tools = element(
        "div.tools",
        {},
        again,
        button("Dismiss", () => row.remove()),
      );
      const message = `${file.name}: ${error.message}`;
      fill(
        row,
        element("div.stack.tight", {}, failure({ message, isOutage: error.isOutage }), tools),
      );
    }
    pending.delete(work);
  }

  function askForPrefix(dataset) {
    const prefix = element("input", {
      type: "text",
      value: dataset.prefix,
      maxlength: 100,
      autocapitalize: "off",
    });
    const content = field(
      "Prefix",
      prefix,
      "With the prefix a, the column flux is a_flux. Two files may then share column names.",
    );
    function act() {
      if (!PREFIX.test(prefix.value.trim()))
        throw new Error("A prefix starts with a letter, and has only letters, digits and _.");
      edit(() => (dataset.prefix = prefix.value.trim()));
    }
    openDialog(signal, { title: `Prefix for ${dataset.filename}`, content, action: "Set", act });
  }

  function source(title, data, tools) {
    const { id, variables, prefix, options, warnings = [] } = data;
    const earlier = replaced.get(id);
    return element(
      "div.source",
      { role: "group", "aria-label": title },
      element("header", {}, element("strong", {}, title), element("div.tools", {}, tools)),
      optionsText(options) && hint(optionsText(options)),
      earlier &&
        !draft.datasets.some((other) => other.id === earlier.id) &&
        hint(
          `It replaces the earlier ${earlier.filename}. `,
          button("Keep both", () => keepBoth(data), "link"),
        ),
      columnsTable(title, variables, prefix),
      warnings.map((warning) => notice("warning", readingWarning(warning))),
    );
  }

  function render() {
    const { inline, datasets } = draft;
    const cells = [inline, ...datasets].flatMap((each) => Object.values(each?.variables ?? {}));
    const onchange = ({ target }) => changed((draft.drop_missing = target.checked));
    const dropping = checkbox(DROPPING, {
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
          button("Reading options", () => readAgain(dataset), "link"),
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
