// The words in plots. No text of a user's may reach Plotly except through `plain`.

import { colour } from "../core/theme.js";

const LABEL_CHARACTERS = 28;
const CHARACTER_WIDTH = 6.6;
const TICK_ROOM = 48;

/** Plotly reads tags, entities and `%{fields}` in its strings, so their marks are escaped. */
export function plain(text, most = LABEL_CHARACTERS) {
  const characters = [...text];
  const short = characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
  return short.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
}

export const valueTitle = ({ name, label }) => (label ? `${name} (${label})` : name);

const offsetText = ({ offset }) => (offset ? `${offset > 0 ? "−" : "+"} ${Math.abs(offset)}` : "");

/** What an axis of this value shows, for a hover label. */
export const quantity = (value) => `${plain(valueTitle(value), 60)} ${offsetText(value)}`.trim();

/**
 * A value's title, below (`x`) or beside (`y`) a panel of `room` pixels whose middle is `at`.
 * Plotly's own titles stand off from their ticks, so those of a grid would not line up.
 */
export function panelTitle(value, letter, at, room) {
  const most = Math.floor(room / CHARACTER_WIDTH);
  const fits = valueTitle(value).length <= most || !value.label;
  const lines = fits ? [valueTitle(value)] : [value.name, value.label];
  const place =
    letter === "x"
      ? { x: at, y: 0, yshift: -TICK_ROOM + 12, xanchor: "center", yanchor: "top" }
      : { x: 0, y: at, xshift: -TICK_ROOM, xanchor: "right", yanchor: "middle", textangle: -90 };
  return {
    text: [...lines.map((line) => plain(line, most)), offsetText(value)]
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
