// Chooses which values a plot shows. A model may have thousands, so the rest are searched for.

import { debounced, element, update } from "../core/dom.js";
import { count } from "../core/format.js";
import { watch } from "../core/polling.js";
import { valueTitle } from "../plots/titles.js";
import { checkbox, hint, searchBox } from "./parts.js";
import { failure } from "./states.js";

export const MOST_PLOTTED = 8;

/** `find(text)` gives `{values, matches}`. `chosen()` gives the names now shown. */
export function valuePicker(signal, { find, chosen, onchange }) {
  const options = element("div.options");
  let found = { values: [], matches: 0 };
  let refresh;

  function option(value) {
    const checked = chosen().includes(value.name);
    const toggle = () => {
      const others = chosen().filter((name) => name !== value.name);
      onchange(others.length < chosen().length ? others : [...others, value.name]);
      render();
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
