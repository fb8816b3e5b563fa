// The model's editor, with the faults that the server finds as the user types.

import { send } from "../../core/api.js";
import { debounced, element, update } from "../../core/dom.js";
import { counted } from "../../core/format.js";
import { watch } from "../../core/polling.js";
import { editor } from "../../widgets/editor.js";
import { button, card, hint, newId } from "../../widgets/parts.js";
import { failure, notice, prose } from "../../widgets/states.js";
import { requestBody } from "./draft.js";
import { reference } from "./reference.js";
import { inOwnWords, problemsOf } from "./refusals.js";

const TYPING_PAUSE = 350;
const LISTED_NAMES = 12;
const OUTSIDE = "Your own code adds a likelihood to this model, so the job will wait for it.";

function names(quantities) {
  const shown = quantities
    .slice(0, LISTED_NAMES)
    .map(({ name, shape }) => `\`${name}${shape.length ? `[${shape}]` : ""}\``);
  return shown.join(", ") + (quantities.length > shown.length ? " and more" : "");
}

function approval({ parameters, derived, dimensions, warnings }) {
  const also = derived.length ? ` Derived: ${names(derived)}.` : "";
  return [
    notice("good", `No faults. ${counted(dimensions, "dimension")}: ${names(parameters)}.${also}`),
    warnings.map((warning) => notice("warning", warning.message)),
  ];
}

export function modelPart(signal, draft, changed) {
  const findings = element("div.stack.tight", {
    id: newId(),
    role: "status",
    "aria-label": "Model check",
  });
  const text = editor({
    describedBy: findings.id,
    onchange(model) {
      draft.model = model;
      changed();
      checkAfterPause();
    },
  });

  function fault({ msg, ctx }) {
    const jump = ctx?.line && button(`Line ${ctx.line}`, () => text.goTo(ctx), "link");
    const key = `${ctx?.line}:${ctx?.column}`;
    return element(
      "div.notice.bad",
      { "data-key": key },
      element("p", {}, jump, jump && ": ", prose(msg)),
    );
  }

  async function load() {
    if (!draft.model.trim()) return { faults: [] };
    const model = draft.model;
    const body = requestBody(draft, { prior_only: draft.sampler.prior_only === "true" });
    try {
      const reply = await send("POST", "ui/check", body, { signal });
      return { model: reply.model, faults: inOwnWords(reply.faults, draft), text: model };
    } catch (error) {
      if (error.status !== 404) throw error;
      return { faults: await problemsOf(error, draft), text: model };
    }
  }

  function show({ faults, model, text: checked = draft.model }) {
    if (checked !== draft.model) return; // a newer check is on its way
    text.mark(faults);
    const invitation =
      !model && !faults.length && hint("Faults are shown on their lines as you type.");
    update(findings, faults.map(fault), model && approval(model), invitation);
  }

  const check = watch(signal, {
    load,
    show,
    fail: (error) => update(findings, failure(error, check)),
  });
  const checkAfterPause = debounced(signal, TYPING_PAUSE, check);

  function renderOutside() {
    function leaveOut() {
      draft.likelihood = null;
      changed();
      renderOutside();
      check();
    }
    update(
      outside,
      draft.likelihood && notice("warning", OUTSIDE, button("Leave it out", leaveOut, "link")),
    );
  }

  const outside = element("div");
  return {
    node: card("Model", null, text.node, outside, findings, reference()),
    check,
    render() {
      text.setText(draft.model);
      renderOutside();
      check();
    },
  };
}
