// Loads Plotly when the first plot is wanted, and draws in the page's colours.

import { ApiError } from "../core/api.js";
import { element } from "../core/dom.js";
import { colour } from "../core/theme.js";
import { plain } from "./titles.js";

const CONFIG = {
  displayModeBar: false,
  showTips: false,
  typesetMath: false,
  doubleClick: "reset",
  showAxisRangeEntryBoxes: false,
};
const SERIES_COLOURS = 8;

const SCRIPT = "static/plotly.min.js";

// The page's policy lets no string become markup or a script's address, except through this.
const trusted = window.trustedTypes?.createPolicy("plotly-address", {
  createScriptURL: () => SCRIPT,
});

let loaded;

export function loadPlotly() {
  loaded ??= new Promise((resolve, reject) => {
    const onerror = () => {
      script.remove();
      loaded = null;
      reject(new ApiError(0, [{ msg: "The plotting library could not be loaded." }]));
    };
    const onload = () => resolve(window.Plotly);
    const script = element("script", { onload, onerror });
    script.src = trusted?.createScriptURL("") ?? SCRIPT;
    document.head.append(script);
  });
  return loaded;
}

/** Plotly would write the date 2459000.5 with an exponent, and hide the digits that vary. */
export const exponentFor = (number) =>
  Math.abs(number) > 1e3 && Math.abs(number) < 1e9 ? "none" : "e";

const seriesName = (place) => `series-${place % SERIES_COLOURS}`;
export const seriesColour = (place, opacity) => colour(seriesName(place), opacity);
export const swatch = (place) =>
  element("span.swatch", { style: { background: `var(--${seriesName(place)})` } });

export function axis(title, options = {}) {
  return {
    title: title
      ? { text: plain(title), standoff: 6, font: { size: 13, color: colour("text") } }
      : undefined,
    automargin: true,
    showline: true,
    zeroline: false,
    ticks: "outside",
    ticklen: 3,
    linecolor: colour("edge"),
    tickcolor: colour("edge"),
    gridcolor: colour("line", 0.6),
    exponentformat: "e",
    ...options,
  };
}

export const DENSITY_AXIS = { visible: false, fixedrange: true, rangemode: "tozero" };

/** The share of a figure that one of `count` panels takes, with `gap` between them. */
export function domain(place, count, gap) {
  const size = (1 - gap * (count - 1)) / count;
  const start = place * (size + gap);
  return [start, Math.min(1, start + size)];
}

/** Plotly calls its first axes `x` and `y`, and numbers the rest from 2. */
export const axisId = (letter, place) => (place ? `${letter}${place + 1}` : letter);
export const axisKey = (letter, place) => axisId(`${letter}axis`, place);

export const lineTrace = (x, y, color, width, options) => ({
  x,
  y,
  mode: "lines",
  line: { color, width },
  hoverinfo: "skip",
  ...options,
});

/** The two traces of a shaded band. */
export const band = (x, low, high, fillcolor, axes) => [
  lineTrace(x, low, fillcolor, 0, axes),
  lineTrace(x, high, fillcolor, 0, { fill: "tonexty", fillcolor, ...axes }),
];

/** A histogram from the server, as the outline of its bars. */
export function histogramTrace({ low, high, density }, place, options) {
  const width = (high - low) / density.length;
  const x = density.map((_, bin) => low + (bin + 0.5) * width);
  return {
    x: [low, ...x, high],
    y: [density[0], ...density, density.at(-1)],
    mode: "lines",
    line: { color: seriesColour(place), width: 1.5, shape: "hvh" },
    fill: "tozeroy",
    fillcolor: seriesColour(place, 0.16),
    ...options,
  };
}

/** A finger must be able to scroll past a plot. */
export const canZoom = () => !matchMedia("(pointer: coarse)").matches;

export function draw(node, { traces, layout }, width) {
  const common = {
    width,
    paper_bgcolor: colour("card", 0),
    plot_bgcolor: colour("card", 0),
    font: { family: getComputedStyle(node).fontFamily, size: 11, color: colour("muted") },
    hoverlabel: {
      bgcolor: colour("card"),
      bordercolor: colour("edge"),
      font: { color: colour("text") },
    },
    margin: { t: 8, r: 10, b: 44, l: 52 },
    showlegend: false,
    dragmode: canZoom() && "zoom",
  };
  return window.Plotly.react(node, traces, { ...common, ...layout }, CONFIG);
}
