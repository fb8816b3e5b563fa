// A plain text area, laid over a coloured copy of its text that wraps in the same places.

import { element, update } from "../core/dom.js";
import { codeLines, linesOf, offsetOf } from "./code.js";

const PLACEHOLDER = "param mu\nparam sigma in (0, inf)\ny ~ normal(mu, sigma)";

export function editor({ describedBy, onchange }) {
  let faults = [];
  const copy = element("div.lines", { "aria-hidden": "true" });
  const area = element("textarea", {
    "aria-label": "Model text",
    "aria-describedby": describedBy,
    placeholder: PLACEHOLDER,
    spellcheck: "false",
    autocapitalize: "off",
    autocomplete: "off",
    autocorrect: "off",
    oninput() {
      // Marks stay while lines keep their numbers, so that they do not flicker at each key.
      if (linesOf(area.value).length !== copy.children.length) faults = [];
      paint();
      onchange(area.value);
    },
  });

  function paint() {
    update(copy, codeLines(area.value, faults));
    area.ariaInvalid = String(faults.length > 0);
  }

  return {
    node: element("div.code.editor", {}, copy, area),
    setText(text) {
      [area.value, faults] = [text, []];
      paint();
    },
    mark(found) {
      faults = found.filter((fault) => fault.ctx?.line);
      paint();
    },
    goTo({ line, column }) {
      const lines = linesOf(area.value);
      const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
      const place = start + offsetOf(lines[line - 1] ?? "", column ?? 1);
      area.focus();
      area.setSelectionRange(place, place);
    },
  };
}
