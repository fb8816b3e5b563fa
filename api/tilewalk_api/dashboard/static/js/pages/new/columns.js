// The variables of one source of data, under the names that a model uses.

import { element } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { table } from "../../widgets/parts.js";

const LISTED = 200;
const COLUMNS = { Name: "value", Size: "number", Holds: "preview" };

function holds({ type, labels, missing }) {
  const kind = { number: "numbers", boolean: "true or false", text: `text: ${labels?.join(", ")}` }[
    type
  ];
  return [
    missing > 0 && element("span.poor", {}, `${count(missing)} missing `),
    element("span", { title: kind }, kind),
  ];
}

export const columnName = (name, prefix) => (prefix ? `${prefix}_${name}` : name);

export function columnsTable(title, variables, prefix) {
  const entries = Object.entries(variables);
  const rows = entries.slice(0, LISTED).map(([name, variable]) => ({
    key: name,
    cells: [
      [
        element("code", {}, columnName(name, prefix)),
        variable.heading !== name &&
          element("span.detail", { title: variable.heading }, variable.heading),
      ],
      variable.shape.map(count).join(" × ") || "1",
      holds(variable),
    ],
  }));
  if (entries.length > LISTED)
    rows.push({ key: "", cells: ["…", "", `${count(entries.length - LISTED)} more`] });
  return table(`Columns of ${title}`, COLUMNS, rows);
}
