// Numbers and times in words.

export const MISSING = "–";
const SD_DIGITS = 3;
const FLOAT_DIGITS = 17;

const place = (number) => Number(number.toExponential(SD_DIGITS - 1).split("e")[1]);
const withMinus = (text) =>
  text
    .replace(/^-(?=[0.]*$)/, "")
    .replace(/^-/, "−")
    .replace("e+", "e");

/** Writes each number down to the place of the sd's third digit, as the command line does. */
export function rounded(numbers, sd) {
  const write = sd ? writerFor([sd, ...numbers], sd) : (number) => String(+number.toPrecision(15));
  return numbers.map((number) => (number == null ? MISSING : withMinus(write(number))));
}

/** A long tail makes the sd too coarse, so each keeps two digits of the gap to its neighbour. */
export function roundedQuantiles(quantiles, sd) {
  return rounded(quantiles, sd).map((text, place) => {
    const own = quantiles[place];
    const others = quantiles.filter((other) => other != null && other !== own);
    const width = 10 * Math.min(...others.map((other) => Math.abs(other - own)));
    return own != null && width < (sd ?? Infinity) ? rounded([own], width)[0] : text;
  });
}

function writerFor(numbers, sd) {
  const first = place(Math.max(...numbers.map((number) => Math.abs(number ?? 0))));
  const last = Math.max(place(sd) - SD_DIGITS + 1, first - FLOAT_DIGITS + 1);
  if (first >= -4 && first < 16 && last < 4) return (number) => number.toFixed(Math.max(0, -last));
  return (number) => (number ? number.toExponential(Math.max(0, place(number) - last)) : "0");
}

/** An estimate with two digits of its error. */
export const plusMinus = ({ value, error }) => rounded([value, error], 10 * error).join(" ± ");

export const count = (number) =>
  number == null ? MISSING : Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (fraction) => `${Math.floor(100 * fraction)}%`;
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(seconds) {
  if (!seconds) return "0 s";
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 36_000 ? `${(seconds / 3600).toFixed(1)} h` : `${count(seconds / 3600)} h`;
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${+(size / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function moment(iso, { second } = {}) {
  const [date, today] = [new Date(iso), new Date()];
  const year = date.getFullYear() === today.getFullYear() ? undefined : "numeric";
  const day =
    date.toDateString() === today.toDateString() ? {} : { day: "numeric", month: "short" };
  return date.toLocaleString([], { year, ...day, hour: "numeric", minute: "2-digit", second });
}
