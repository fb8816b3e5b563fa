// Numbers as people type them.

const GROUPED = /^[1-9]\d{0,2}([.,'\s]\d{3})+$/;
const DECIMAL_COMMA = /^\d+,\d+$/;

/** `10.000` is ten in some countries and ten thousand in others, so it is never guessed. */
export function doubtAbout(text) {
  const [whole, pointed] = [text.replace(/\D/g, ""), Number(text.replace(",", "."))];
  if (GROUPED.test(text)) {
    const other = Number.isNaN(pointed) ? "" : ` or ${pointed}`;
    const fix = /^\d+\.\d+$/.test(String(pointed)) ? `, or ${pointed}0 for the smaller` : "";
    return `Does ${text} mean ${whole}${other}? Write it with no separator${fix}.`;
  }
  return DECIMAL_COMMA.test(text) ? `Does ${text} mean ${pointed}? Write it with a point.` : null;
}

/** Throws an error that names the field, unless it holds a plain number of at least `least`. */
export function numberIn(label, text, { least, whole }) {
  const [doubt, number] = [doubtAbout(text.trim()), text.trim() ? Number(text) : NaN];
  if (doubt) throw new Error(`${label}: ${doubt}`);
  if (number >= least && (whole ? Number.isInteger : Number.isFinite)(number)) return number;
  throw new Error(`${label}: Give a ${whole ? "whole " : ""}number, ${least} or more.`);
}
