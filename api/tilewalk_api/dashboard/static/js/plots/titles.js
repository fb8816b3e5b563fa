// The words in plots. No text of a user's may reach Plotly except through `plain`.

import { colour } from "../core/theme.js";

const LABEL_CHARACTERS = 28;
const TELLING_CHARACTERS = 4;
const CHARACTER_WIDTH = 6.6;
const TICK_ROOM = 48;

function sharedLength(characters, other) {
  const others = [...other];
  return Math.max(
    0,
    characters.findIndex((character, place) => character !== others[place]),
  );
}

/** At most so many characters, among them those that tell the text from its `siblings`. */
export function shortened(text, siblings = [], most = LABEL_CHARACTERS) {
  const characters = [...text];
  if (characters.length <= most) return text;
  const shared = Math.max(0, ...siblings.map((other) => sharedLength(characters, other)));
  if (!shared || shared + TELLING_CHARACTERS < most)
    return `${characters.slice(0, most - 1).join("")}…`;
  const start = Math.min(Math.max(shared - 1, 1), characters.length - most + 1);
  return `…${shortened(characters.slice(start).join(""), [], most - 1)}`;
}

/** Plotly reads tags, entities and `%{fields}` in its strings, so their marks are escaped. */
export const plain = (text, most = LABEL_CHARACTERS, siblings = []) =>
  shortened(text, siblings, most).replace(
    /[&<>%]/g,
    (character) => `&#${character.charCodeAt(0)};`,
  );

export function leftOutNote(values = []) {
  const names = new Set(values.filter((value) => value.left_out).map(({ name }) => name));
  return (
    names.size > 0 &&
    ` Some draws of ${[...names].join(", ")} are too large to plot, or undefined, and are left out.`
  );
}

export const valueTitle = ({ name, label }) => (label ? `${name} (${label})` : name);

const offsetText = ({ offset }) => (offset ? `${offset > 0 ? "−" : "+"} ${Math.abs(offset)}` : "");

/** What an axis of this value shows, for a hover label. */
export const quantity = (value) => `${plain(valueTitle(value), 60)} ${offsetText(value)}`.trim();

/**
 * A value's title, below (`x`) or beside (`y`) a panel of `room` pixels whose middle is `at`.
 * Plotly's own titles stand off from their ticks, so those of a grid would not line up.
 */
export function panelTitle(value, values, letter, at, room) {
  const siblings = values.flatMap(({ name, label }) => [name, label ?? ""]);
  const most = Math.floor(room / CHARACTER_WIDTH);
  const fits = valueTitle(value).length <= most || !value.label;
  const lines = fits ? [valueTitle(value)] : [value.name, value.label];
  const place =
    letter === "x"
      ? { x: at, y: 0, yshift: -TICK_ROOM + 12, xanchor: "center", yanchor: "top" }
      : { x: 0, y: at, xshift: -TICK_ROOM, xanchor: "right", yanchor: "middle", textangle: -90 };
  return {
    text: [...lines.map((line) => plain(line, most, siblings)), offsetText(value)]
      .filter(Boolean)
      .join("<br>"),
    font: { size: room < 60 ? 10 : 12, color: colour("text") },
    xref: "paper",
    yref: "paper",
    showarrow: false,
    ...place,
  };
}

/** The margin that the ticks and these titles need. */
export const marginFor = (titles) =>
  TICK_ROOM + 6 + 16 * Math.max(...titles.map(({ text }) => text.split("<br>").length));
