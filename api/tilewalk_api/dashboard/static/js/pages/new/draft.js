// The job being written. It outlasts a reload, a sign-in and a visit to another page.

import { languageOf } from "../../widgets/code.js";

const KEY = "tilewalk.draft";

export const blankDraft = () => ({
  name: "",
  group: "",
  model: "",
  device: "auto",
  drop_missing: false,
  sampler: {}, // the text of each field that was filled in
  datasets: [], // uploaded files, each with its `prefix`
  inline: null, // an example's or an earlier job's data: `{title, json, variables}`
});

export const savedDraft = () => ({ ...blankDraft(), ...JSON.parse(sessionStorage.getItem(KEY)) });
export const forgetDraft = () => sessionStorage.removeItem(KEY);

export function saveDraft(draft) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify(draft));
  } catch {
    // The browser's store is full. The page itself still holds the draft.
  }
}

/**
 * The JSON of a request with the draft's model and data, and `fields` beside them. Inline data
 * stays the text that the server sent, since JavaScript would turn its infinities into null.
 */
export function requestBody(draft, fields = {}) {
  const datasets = draft.datasets.map(({ id, prefix }) => (prefix ? { id, prefix } : id));
  const rest = JSON.stringify({
    model: draft.model,
    language: languageOf(draft.model),
    drop_missing: draft.drop_missing,
    datasets,
    ...fields,
  });
  return `{"data":${draft.inline?.json ?? "{}"},${rest.slice(1)}`;
}
