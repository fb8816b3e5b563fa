// The job being written. It outlasts a reload, a visit to another page, and its user's new token.

import { account } from "../../core/token.js";
import { languageOf } from "../../widgets/code.js";

const KEY = "tilewalk.draft";
const MOST_REPLACED = 10;

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const stored = () => JSON.parse(sessionStorage.getItem(KEY)) ?? {};
const forget = () => sessionStorage.removeItem(KEY);

export const blankDraft = () => ({
  name: "",
  group: "",
  model: "",
  device: "auto",
  drop_missing: false,
  likelihood: null, // or "outside", if it began as such a job
  sampler: {}, // the text of each field that was filled in
  datasets: [], // uploaded files, each with its `prefix` and the `options` that it was read with
  inline: null, // an example's or an earlier job's data: `{title, json, variables}`
  isEdited: false,
  key: randomKey(), // the same draft, sent again after a lost reply, is the same job
});

account.addEventListener("signout", forget);

export function forgetOthersDrafts(user) {
  if ((stored().user ?? user) !== user) forget();
}

/** The user's `draft`, which is only ever changed in place, and the edited ones that it replaced. */
export function openDrafts(user) {
  const { draft: saved, replaced = [] } = stored();
  const draft = { ...blankDraft(), ...saved };
  const isWork = () => draft.isEdited && (draft.model.trim() || draft.datasets.length);

  function save(current = draft) {
    // If the browser's store is full, older drafts give way. The page itself still holds them all.
    for (const kept of [replaced, replaced.slice(-1), []]) {
      try {
        return sessionStorage.setItem(
          KEY,
          JSON.stringify({ user, draft: current, replaced: kept }),
        );
      } catch {
        continue;
      }
    }
  }

  return {
    draft,
    canUndo: () => replaced.length > 0,
    edited: () => save(Object.assign(draft, { isEdited: true, key: randomKey() })),
    submitted: () => (replaced.length ? save(blankDraft()) : forget()),
    replace(fresh) {
      if (isWork()) replaced.push(structuredClone(draft));
      replaced.splice(0, replaced.length - MOST_REPLACED);
      save(Object.assign(draft, fresh));
    },
    undo() {
      const earlier = replaced.pop();
      if (isWork()) replaced.unshift(structuredClone(draft));
      save(Object.assign(draft, earlier));
    },
  };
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
    likelihood: draft.likelihood,
    datasets,
    ...fields,
  });
  return `{"data":${draft.inline?.json ?? "{}"},${rest.slice(1)}`;
}
