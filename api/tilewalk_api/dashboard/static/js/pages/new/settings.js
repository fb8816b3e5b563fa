// The sampler's settings, folded away. A field left empty is left to Tilewalk.

import { element, fill } from "../../core/dom.js";
import { doubtAbout } from "../../core/numbers.js";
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

// What each field takes, for when the server's validator has refused it in words of its own.
const COUNT = "a whole number, 1 or more";
const WANTED = {
  target_ess: "a number from 1 to 1e12",
  max_seconds: "a number of seconds above 0",
  temperatures: `auto, or ${COUNT}`,
  evidence: "always, true or false",
  seed: "a whole number, 0 or more and below 9e15",
  moves: 'a name, or weights such as {"de": 0.8, "stretch": 0.2}',
  target_accept: "a number between 0 and 1",
  keep: 'a list such as ["mu", "sigma"]',
  warmup: "a whole number, 0 or more",
  stretch_scale: "a number above 1",
  init_scale: 'a number above 0, or one for each parameter, as in {"m": 0.1}',
  init: 'values by name, as in {"m": 1.5, "b": 0}',
  init_walkers: 'lists by name, as in {"m": [1.4, 1.6]}',
};

const labelOf = (name) => FIELDS[name]?.[0] ?? SWITCHES[name]?.[0];

export function settingRefusal(name, message) {
  const isValidators = /^\w+ should /.test(message);
  const own = message.replace(/`(\w+)`/g, (whole, word) =>
    Object.hasOwn(FIELDS, word) ? `“${labelOf(word)}”` : whole,
  );
  return `${labelOf(name) ?? name}: ${isValidators ? `Give ${WANTED[name] ?? COUNT}, or leave it empty.` : own}`;
}

/** The settings that could be read in two ways, in the form of the server's problems. */
export const doubtsAbout = (texts) =>
  Object.entries(texts)
    .map(([name, text]) => ({ loc: ["body", "sampler", name], msg: doubtAbout(text) }))
    .filter(({ msg }) => msg);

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
