// The server's refusals speak of its API. Here they name this page's controls and files.

import { get } from "../../core/api.js";
import { columnName } from "./columns.js";
import { settingRefusal } from "./settings.js";

export const DROPPING = "Drop rows in which a column that the model uses is missing";

const sourcesOf = ({ inline, datasets }, name) =>
  [inline, ...datasets]
    .filter(Boolean)
    .filter(({ variables, prefix }) =>
      Object.keys(variables).some((own) => columnName(own, prefix) === name),
    )
    .map(({ title, filename }) => filename ?? title.toLowerCase());

function reworded(problem, draft) {
  const { type, loc = [], msg } = problem;
  const sources = sourcesOf(draft, msg.match(/^`([^`[]+)/)?.[1]);
  if (loc[1] === "sampler" && loc[2]) return settingRefusal(loc[2], msg);
  if (type === "missing_data" && sources.length)
    return `In ${sources[0]}, ${msg.replace("set `drop_missing`", `tick “${DROPPING}” under Data`)}`;
  if (type === "clashing_name" && sources.length > 1)
    return `${msg.match(/^`.*?`/)[0]} is in both ${sources.join(" and ")}. Under Data, remove one, or give a file a Prefix.`;
  if (type === "drop_missing") return msg.replace("Leave it out", `Untick “${DROPPING}”`);
  if (type === "stored_bytes")
    return msg.replace(
      "Delete jobs or data sets",
      "Tick and delete some on the Jobs page, or delete files under “Files uploaded before”",
    );
  return msg;
}

/** A field that may be of several types has a problem for each, and they become one. */
export function inOwnWords(problems, draft) {
  const all = problems.map((problem) => ({ ...problem, msg: reworded(problem, draft) }));
  return [...new Map(all.map((each) => [`${each.ctx?.line} ${each.msg}`, each])).values()];
}

/** The problems of a request that sent this draft. */
export async function problemsOf(error, draft) {
  const problems = [];
  for (const { id, filename } of error.status === 404 ? draft.datasets : []) {
    const msg = `${filename} has been deleted. Drop it again, or remove it under Data.`;
    await get(`v1/datasets/${id}`).catch(({ status }) => status === 404 && problems.push({ msg }));
  }
  return problems.length ? problems : inOwnWords(error.problems ?? [{ msg: error.message }], draft);
}
