// The job's model, as it was submitted.

import { get } from "../../core/api.js";
import { element, fill } from "../../core/dom.js";
import { watch } from "../../core/polling.js";
import { codeLines } from "../../widgets/code.js";
import { card } from "../../widgets/parts.js";
import { failure, loading } from "../../widgets/states.js";

export function modelPart({ id, signal }) {
  const body = element("div", {}, loading());
  const refresh = watch(signal, {
    load: () => get(`ui/jobs/${id}/model`, { signal }),
    show({ model }) {
      const lines = element("div.lines");
      for (const line of codeLines(model.trimEnd())) lines.append(line);
      fill(
        body,
        element(
          "div.code.listing",
          { tabindex: 0, role: "group", "aria-label": "Model text" },
          lines,
        ),
      );
    },
    fail: (error) => fill(body, failure(error, refresh)),
  });
  return { node: card("Model", null, body), show() {} };
}
