// A new job: from an example, from an earlier job, or from nothing.

import { jobAddress, rememberQuery, setTitle } from "../../core/addresses.js";
import { ApiError, get, send } from "../../core/api.js";
import { element, fill } from "../../core/dom.js";
import { watch } from "../../core/polling.js";
import { button, card, field, heading, hint } from "../../widgets/parts.js";
import { failure, loading, notice } from "../../widgets/states.js";
import { dataPart } from "./data.js";
import { blankDraft, openDrafts, requestBody } from "./draft.js";
import { modelPart } from "./model.js";
import { upload } from "./reading.js";
import { problemsOf } from "./refusals.js";
import { doubtsAbout, samplerOf, settingsPart, textsOf } from "./settings.js";

// Inline data goes with every check of the model, so more than this is uploaded once.
const LARGEST_INLINE = 300_000;

async function draftFrom(url, signal) {
  const { data: json, variables, sampler, ...fields } = await get(url, { signal });
  const draft = { ...blankDraft(), ...fields, sampler: textsOf(sampler) };
  const title = url.includes("examples") ? "The example's data" : "The earlier job's data";
  if (json.length > LARGEST_INLINE)
    draft.datasets.push(await upload(new File([json], `${title}.json`), {}, signal));
  else if (Object.keys(variables).length) draft.inline = { title, json, variables };
  return draft;
}

const refusal = ({ ctx, msg }) => notice("bad", ctx?.line ? `Line ${ctx.line}: ${msg}` : msg);

function examplesPart(signal, start) {
  const list = element("div.examples", {}, loading());
  const example = ({ id, title, description }) =>
    element(
      "button.example",
      { type: "button", onclick: () => start(`ui/examples/${id}`) },
      element("strong", {}, title),
      element("span", {}, description),
    );
  const refresh = watch(signal, {
    load: () => get("ui/examples", { signal }),
    show: ({ examples }) => fill(list, examples.map(example)),
    fail: (error) => fill(list, failure(error, refresh)),
  });
  return card("Start from an example", null, list);
}

export function newJobPage({ signal, query, session }) {
  setTitle("New job");
  const drafts = openDrafts(session.user);
  const { draft } = drafts;
  let starting; // the example or job that is on its way
  const changed = () => {
    drafts.edited();
    fill(errors);
  };
  const [errors, replaced] = [element("div.stack.tight", { role: "alert" }), element("div")];
  const model = modelPart(signal, draft, changed);
  const data = dataPart(signal, draft, () => model.check(changed()));
  let priorOnly = draft.sampler.prior_only; // the one setting that changes what a model needs
  const settings = settingsPart(draft, () => {
    changed();
    if (priorOnly !== draft.sampler.prior_only) model.check();
    priorOnly = draft.sampler.prior_only;
  });
  const labels = ["name", "group"].map((name) =>
    element("input", {
      type: "text",
      name,
      maxlength: 200,
      placeholder: "optional",
      oninput: ({ target }) => changed((draft[name] = target.value)),
    }),
  );

  function render() {
    for (const input of labels) input.value = draft[input.name];
    for (const part of [model, data, settings]) part.render();
    const undo = button("Undo", () => render(drafts.undo()), "link");
    const offer = hint("Your earlier draft was replaced. ", undo);
    fill(replaced, drafts.canUndo() && element("div", { role: "status" }, offer));
    fill(errors);
  }

  function start(url) {
    fill(replaced, loading());
    starting?.abort();
    starting = new AbortController();
    const retry = watch(AbortSignal.any([signal, starting.signal]), {
      load: () => draftFrom(url, signal),
      show(fresh) {
        render(drafts.replace(fresh));
        (replaced.firstChild ? replaced : model.node).scrollIntoView();
        rememberQuery({}); // a reload must keep the edits, and not copy the job again
      },
      fail: (error) => fill(replaced, failure(error, retry)),
    });
  }

  async function run() {
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    try {
      await data.uploaded();
      const { name, group, device, sampler } = draft;
      const doubts = doubtsAbout(sampler);
      if (doubts.length) throw new ApiError(422, doubts);
      const fields = {
        name: name.trim() || null,
        group: group.trim() || null,
        device,
        sampler: samplerOf(sampler),
      };
      const job = await send("POST", "v1/jobs", requestBody(draft, fields), {
        headers: { "Idempotency-Key": draft.key },
      });
      drafts.submitted();
      if (!signal.aborted) location.assign(jobAddress(job.id));
    } catch (error) {
      const problems = await problemsOf(error, draft);
      if (problems.some(({ loc }) => loc?.[1] === "sampler" || loc?.[1] === "device"))
        settings.reveal();
      fill(errors, error.isOutage ? failure(error) : problems.map(refusal));
      errors.scrollIntoView({ block: "nearest" });
    }
    submit.ariaBusy = null;
  }

  const submit = button("Run", run, "primary");
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run();
  render();
  if (/^\w+$/.test(query.get("from") ?? "")) start(`ui/jobs/${query.get("from")}/draft`);
  return element(
    "div.stack",
    { onkeydown },
    heading(
      "New job",
      button("Clear", () => render(drafts.replace(blankDraft()))),
    ),
    examplesPart(signal, start),
    replaced,
    element("div.columns.uneven", {}, model.node, data.node),
    settings.node,
    element(
      "div.card.stack",
      {},
      errors,
      element("div.launch", {}, field("Name", labels[0]), field("Group", labels[1]), submit),
    ),
  );
}
