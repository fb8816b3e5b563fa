// The small parts that pages are made of.

import { element } from "../core/dom.js";

let identified = 0;
export const newId = () => `part-${++identified}`;

export const button = (text, onclick, kind = "plain") =>
  element(`button.${kind}`, { type: "button", onclick, "data-key": text }, text);

export const linkButton = (text, href, kind = "plain") =>
  element(`a.button.${kind}`, { href, "data-key": text }, text);

export const badge = (tone, text) => element(`span.badge.${tone}`, {}, text);

export const heading = (title, ...tools) =>
  element("header.page-head", {}, element("h1", {}, title), element("div.tools", {}, tools));

/** A titled section. `tools` stand beside the title. */
export function card(title, tools, ...content) {
  const head = element("header", {}, element("h2", {}, title), element("div.tools", {}, tools));
  return element("section.card", { "aria-label": title }, head, content);
}

export const hint = (...text) => element("p.hint", {}, text);

export function field(label, control, help) {
  control.id ||= newId();
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  return element(
    "div.field",
    {},
    element("label", { for: control.id }, label),
    control,
    help && element("p.hint", { id: `${control.id}-help` }, help),
  );
}

export const checkbox = (label, attributes) =>
  element("label.check", {}, element("input", { type: "checkbox", ...attributes }), label);

/** `options` maps values to their text. */
export function select(options, chosen, attributes = {}) {
  const items = Object.entries(options).map(([value, text]) =>
    element("option", { value, selected: value === chosen }, text),
  );
  return element("select", attributes, items);
}

export const searchBox = (label, attributes) =>
  element("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    maxlength: 200,
    ...attributes,
  });

/** `columns` maps each heading to the class of its cells. A row is `{key, cells}`. */
export function table(label, columns, rows) {
  const kinds = Object.values(columns);
  const head = Object.entries(columns).map(([title, kind]) =>
    element("th", { scope: "col", class: kind }, element("span", {}, title)),
  );
  const body = rows.map(({ key, cells }) =>
    element(
      "tr",
      { "data-key": key },
      cells.map((cell, place) => element("td", { class: kinds[place] }, cell)),
    ),
  );
  // A table that scrolls sideways must be reachable by keyboard.
  return element(
    "div.scrolls",
    { tabindex: 0, role: "group", "aria-label": label, "data-key": label },
    element("table", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body)),
  );
}

/** A list of terms and their values, without those that have none. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value != null);
  return element(
    "dl.facts",
    {},
    known.map(([term, value]) =>
      element("div", {}, element("dt", {}, term), element("dd", {}, value)),
    ),
  );
}

/** The two buttons of a paged list. A direction with no action is shown as unavailable. */
export function pager(text, steps) {
  const buttons = Object.entries(steps).map(([name, { possible, go }]) => {
    const onclick = (event) => event.currentTarget.ariaDisabled !== "true" && go();
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    return element(
      "button",
      { type: "button", onclick, "data-key": name, "aria-disabled": String(!possible) },
      name,
    );
  });
  return element("div.pager", { "data-key": "pager" }, element("span.hint", {}, text), buttons);
}
