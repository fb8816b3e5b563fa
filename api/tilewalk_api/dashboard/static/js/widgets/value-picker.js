// Chooses which values a plot shows. A model may have thousands, so the rest are searched for.

import { debounced, element, update } from "../core/dom.js";
import { count } from "../core/format.js";
import { watch } from "../core/polling.js";
import { valueTitle } from "../plots/titles.js";
import { checkbox, hint, searchBox } from "./parts.js";
import { failure } from "./states.js";

export const MOST_PLOTTED = 8;

/**
 * The values that a page's plots show, which its pickers and downloads share. With none `asked`,
 * the server chooses. Fires `ask` when the user has chosen, and `change` at any change.
 */
export function valueChoice(asked, onask) {
  let shown = [];
  const choice = Object.assign(new EventTarget(), {
    asked,
    names: () => (choice.asked.length ? choice.asked : shown),
    showing(names) {
      shown = names;
      choice.dispatchEvent(new Event("change"));
    },
    ask(names) {
      onask((choice.asked = names));
      for (const type of ["ask", "change"]) choice.dispatchEvent(new Event(type));
    },
  });
  return choice;
}

/** `find(text)` gives `{values, matches}`. */
export function valuePicker(signal, choice, find) {
  const chosen = choice.names;
  const options = element("div.options");
  let found = { values: [], matches: 0 };
  let refresh;

  function option(value) {
    const checked = chosen().includes(value.name);
    const toggle = () => {
      const others = chosen().filter((name) => name !== value.name);
      choice.ask(others.length < chosen().length ? others : [...others, value.name]);
    };
    const disabled = checked ? chosen().length === 1 : chosen().length >= MOST_PLOTTED;
    const label = checkbox(valueTitle(value), { checked, disabled, onchange: toggle });
    label.dataset.key = value.name;
    return label;
  }

  function render() {
    const unlisted = chosen().filter((name) => !found.values.some((value) => value.name === name));
    const more = found.matches - found.values.length;
    update(
      options,
      [...found.values, ...unlisted.map((name) => ({ name }))].map(option),
      hint(
        `Up to ${MOST_PLOTTED} at a time.`,
        more > 0 && ` Search to find the other ${count(more)}.`,
      ),
    );
  }

  function ontoggle() {
    refresh ??= watch(signal, {
      load: () => find(search.value.trim()),
      show(fresh) {
        found = fresh;
        render();
      },
      fail: (error) => update(options, failure(error, refresh)),
    });
    refresh();
  }

  choice.addEventListener("change", () => refresh && render());
  const search = searchBox("Find a value to plot", {
    oninput: debounced(signal, 150, () => refresh()),
  });
  return element(
    "details.picker",
    { ontoggle },
    element("summary", {}, "Choose values"),
    search,
    options,
  );
}
