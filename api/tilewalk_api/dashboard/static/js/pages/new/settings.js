// The sampler's settings, folded away. A field left empty is left to Tilewalk.

import { element, fill } from "../../core/dom.js";
import { checkbox, field, select } from "../../widgets/parts.js";

const DEVICES = Object.fromEntries(
  ["auto", "cpu", "cuda", "ipu", "torch-cpu"].map((kind) => [kind, kind]),
);

// Each entry is the label, what an empty field means, and the help.
const FIELDS = {
  steps: ["Steps", "until converged", "Of each walker, after warm-up."],
  target_ess: ["Target ESS", "4000", "Effective draws for every parameter."],
  max_seconds: ["Time limit", "600 without steps", "Seconds on the device."],
  temperatures: ["Temperatures", "1", "auto crosses between modes."],
  evidence: ["Evidence", "if tempered", "always gives it without tempering."],
  seed: ["Seed", "drawn", "The same seed gives the same draws."],
  moves: ["Moves", "auto", 'stretch, de, fitted, hmc, or {"de": 0.8, …}'],
  target_accept: ["Target acceptance", "chosen", "Nearer 1, hmc takes smaller steps."],
  keep: ["Values to keep", "all", 'Stored in full, such as ["mu", "sigma"]'],
  walkers: ["Walkers", "chosen", "In each ensemble."],
  ensembles: ["Ensembles", "chosen", "Started apart, and compared."],
  warmup: ["Warm-up steps", "chosen"],
  thin: ["Thinning", "chosen"],
  stretch_scale: ["Stretch scale", "2"],
  init_scale: ["Spread round the start", "found"],
  init: ["Start", "found", '{"m": 1.5, "b": 0}'],
  init_walkers: ["Each walker's start", "none", '{"m": [1.4, 1.6, …]}'],
};
const SWITCHES = {
  search: ["Search for modes first", true],
  prior_only: ["Sample the prior alone", false],
  fold: ["Reduce sums over the data once, where that is exact", true],
};

export const settingLabel = (name) => FIELDS[name]?.[0] ?? name;

/** What is not JSON goes as a word, and the server says if it is not one that it knows. */
function read(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));

export const samplerOf = (texts) => mapValues(texts, read);
export const textsOf = (sampler) =>
  mapValues(sampler, (value) => (typeof value === "string" ? value : JSON.stringify(value)));

export function settingsPart(draft, changed) {
  const [body, state] = [element("div.stack"), element("span.hint")];
  const node = element(
    "details.card",
    {},
    element("summary", {}, element("h2", {}, "Sampler settings"), state),
    body,
  );

  function describe() {
    const set = [
      ...Object.entries(draft.sampler),
      ...(draft.device === "auto" ? [] : [["device", draft.device]]),
    ];
    const words = set.map(([name, text]) => `${name} ${text.length > 20 ? "given" : text}`);
    state.textContent = words.join(", ") || "The defaults should do";
  }

  function set(name, text) {
    if (text) draft.sampler[name] = text;
    else delete draft.sampler[name];
    describe();
    changed();
  }

  function textField([name, [label, placeholder, help]]) {
    const oninput = ({ target }) => set(name, target.value.trim());
    const value = draft.sampler[name];
    return field(
      label,
      element("input", {
        type: "text",
        name,
        value,
        placeholder,
        oninput,
        autocapitalize: "off",
        spellcheck: "false",
      }),
      help,
    );
  }

  function switchField([name, [label, usual]]) {
    const onchange = ({ target }) =>
      set(name, target.checked === usual ? "" : String(target.checked));
    return checkbox(label, { checked: read(draft.sampler[name]) ?? usual, onchange });
  }

  function render() {
    const onchange = ({ target }) => {
      draft.device = target.value;
      describe();
      changed();
    };
    const device = field("Device", select(DEVICES, draft.device, { onchange }));
    fill(
      body,
      element("div.fields", {}, Object.entries(FIELDS).map(textField), device),
      Object.entries(SWITCHES).map(switchField),
    );
    describe();
  }

  return { node, render, reveal: () => (node.open = true) };
}
