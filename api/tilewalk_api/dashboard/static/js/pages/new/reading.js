// Sending a file as a data set, and the options with which it is read.

import { address, send } from "../../core/api.js";
import { element } from "../../core/dom.js";
import { numberIn } from "../../core/numbers.js";
import { openDialog } from "../../widgets/dialog.js";
import { field, newId, select } from "../../widgets/parts.js";

// The options of `POST /v1/datasets`: each one's label, its help, and the files that take it.
const TABLES = /(?<!\.(json|npy|npz))$/i;
const OPTIONS = {
  sheet: ["Sheet", "The first, if left empty.", /\.xls[xm]$/i],
  columns: ["Column names", "For a table with no header: x,y,yerr", /(?<!\.json)$/i],
  skip_rows: ["Lines to skip", "From the top of the file.", TABLES],
  name: ["Name of one array", "Reads the whole file as one.", /$/],
  decimal: ["Decimal mark", null, TABLES],
};

/** A reader's message, with the dialog's labels in place of the API's names. */
export const withLabels = (message) =>
  message.replace(/`(\w+)`/g, (whole, name) =>
    Object.hasOwn(OPTIONS, name) ? `“${OPTIONS[name][0]}”` : whole,
  );

export const readingWarning = ({ code, message }) =>
  code === "other_sheets" ? message.replace("with `sheet`", "under Reading options") : message;

export const optionsText = (options = {}) =>
  Object.entries(options)
    .map(([name, value]) => `${OPTIONS[name][0]}: ${value}`)
    .join(" · ");

export const storedName = (file) => file.name.slice(-200);

/** The browser streams the file from disk. */
export async function upload(file, options, signal) {
  const url = address("v1/datasets", { filename: storedName(file), ...options });
  try {
    return { ...(await send("POST", url, file, { signal })), options };
  } catch (error) {
    if (error.status === 422) error.message = withLabels(error.message);
    throw error;
  }
}

function control(name, value, warnings) {
  if (name === "decimal")
    return select({ "": "as found", ".": "point", ",": "comma" }, value, { name });
  const list = name === "sheet" ? newId() : null;
  const input = element("input", {
    type: "text",
    name,
    value,
    list,
    maxlength: name === "columns" ? null : 200,
    autocapitalize: "off",
  });
  const named = warnings
    .find(({ code }) => code === "other_sheets")
    ?.message.matchAll(/'(.+?)'(?=[ ,.])/g);
  const sheets = [...(named ?? [])].map(([, value]) => element("option", { value }));
  return list ? [input, element("datalist", { id: list }, sheets)] : input;
}

/** A page that was reloaded no longer has the `file`, and the server keeps only what it read. */
export function askHowToRead(signal, { filename, file, options = {}, warnings = [] }, use) {
  const offered = Object.entries(OPTIONS).filter(([, [, , files]]) => files.test(filename));
  const fields = element(
    "div.fields",
    {},
    offered.map(([name, [label, help]]) => {
      const [input, list] = [control(name, options[name], warnings)].flat();
      return [field(label, input, help), list];
    }),
  );
  const chooser = element("input", { type: "file", required: true });

  async function act() {
    const typed = [...fields.querySelectorAll("[name]")].map(({ name, value }) => [
      name,
      value.trim(),
    ]);
    const given = Object.fromEntries(typed.filter(([, value]) => value));
    if (given.skip_rows)
      given.skip_rows = numberIn("Lines to skip", given.skip_rows, { least: 0, whole: true });
    const chosen = file ?? chooser.files[0];
    use(await upload(chosen, given, signal), chosen);
  }

  const again =
    !file && field("File", chooser, `Choose ${filename} again, to read it in another way.`);
  openDialog(signal, { title: `Read ${filename}`, content: [again, fields], action: "Read", act });
}
