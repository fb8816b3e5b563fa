// A model's text, line by line, with its words coloured and its faults marked.

import { element } from "../core/dom.js";

const OWN_TOKENS = {
  tw: [
    /(?<comment>#.*)/,
    /(?<text>"[^"]*"|'[^']*')/,
    /(?<keyword>^\s*(?:param|derived|for)(?=\s+[\p{L}_])|^\s*target(?=\s*\+=)|(?:in|def|return|if|elif|else|and|or|not|break|continue|pass)(?![\p{L}\p{N}_])|~)/u,
  ],
  stan: [
    /(?<comment>\/\/.*|#.*|\/\*.*?(?:\*\/|$))/,
    /(?<text>"[^"]*")/,
    /(?<keyword>(?:functions|data|transformed|parameters|model|generated|quantities|array|int|real|(?:row_)?vector|matrix|void|target|for|in|while|if|else|return|break|continue)(?!\w)|~)/,
  ],
};
const SHARED_TOKENS = [
  /(?<call>[\p{L}_][\p{L}\p{N}_]*(?=\())/u,
  /(?<name>[\p{L}_][\p{L}\p{N}_]*)/u,
  /(?<number>\d[\d_]*\.?\d*(?:[eE][-+]?\d+)?)/,
  /(?<other>\s+|.)/,
];

/** No `.tw` model has a line that opens one of Stan's blocks. */
export const languageOf = (text) =>
  /^[ \t]*(functions|data|parameters|model|transformed \w+)\s*\{/m.test(text) ? "stan" : "tw";

function tokenPattern(text) {
  const parts = [...OWN_TOKENS[languageOf(text)], ...SHARED_TOKENS];
  return new RegExp(parts.map((part) => part.source).join("|"), "gsu");
}

/** The place in a line of a fault's column, which counts characters and not UTF-16 units. */
export const offsetOf = (line, column) => [...line].slice(0, column - 1).join("").length;

function tokens(line, faults, pattern) {
  const offsets = faults.map(({ ctx }) =>
    Math.min(offsetOf(line, ctx.column ?? 1), line.length - 1),
  );
  return [...line.matchAll(pattern)].map(({ 0: text, index, groups }) => {
    if (offsets.some((offset) => offset >= index && offset < index + text.length)) {
      return element("mark", {}, text);
    }
    const kind = Object.keys(groups).find((name) => groups[name] !== undefined);
    return kind === "name" || kind === "other" ? text : element(`span.${kind}`, {}, text);
  });
}

export const linesOf = (text) => text.split(/\r\n?|\n/);

export function codeLines(text, faults = []) {
  const pattern = tokenPattern(text);
  return linesOf(text).map((line, place) => {
    const own = faults.filter((fault) => fault.ctx?.line === place + 1);
    const row = element(own.length ? "div.line.faulty" : "div.line");
    for (const token of tokens(line, own, pattern)) row.append(token);
    return row;
  });
}
