// The corner plot: each value's histogram, and the contours of each pair.

import { percent } from "../core/format.js";
import { colour } from "../core/theme.js";
import {
  axis,
  axisId,
  axisKey,
  DENSITY_AXIS,
  domain,
  histogramTrace,
  seriesColour,
} from "./plotly.js";
import { marginFor, panelTitle, plain, quantity, valueTitle } from "./titles.js";

const LARGEST_PANEL = 240;
const GAP = 8;

function contourTraces({ contours, correlation }, across, up, axes) {
  return contours.map(({ mass, x, y }, level) => ({
    x,
    y,
    ...axes,
    mode: "lines",
    line: { color: seriesColour(0), width: 1 },
    fill: "toself",
    fillcolor: seriesColour(0, level ? 0.45 : 0.16),
    hoveron: "points+fills",
    hoverinfo: "text",
    text: [
      `${percent(mass)} of the draws`,
      `${plain(valueTitle(up))} against ${plain(valueTitle(across))}`,
      `correlation ${correlation.toFixed(2)}`,
    ].join("<br>"),
  }));
}

const quantileLines = (value, xref, yref) =>
  value.quantiles.map((x, place) => ({
    type: "line",
    xref,
    yref: `${yref} domain`,
    x0: x,
    x1: x,
    y0: 0,
    y1: 1,
    line: { color: colour("muted"), width: 1, dash: place === 1 ? "solid" : "dot" },
  }));

const frame = (xaxis, yaxis) => ({
  type: "rect",
  xref: `${xaxis} domain`,
  yref: `${yaxis} domain`,
  x0: 0,
  x1: 1,
  y0: 0,
  y1: 1,
  line: { color: colour("line"), width: 1 },
  layer: "below",
});

/** The margins, titles and size of the grid, whose panels are square. */
function grid(values, width) {
  const count = values.length;
  const room = (width - 90) / count;
  const middle = (place) => (place + 0.5) / count;
  const below = values.map((value, place) => panelTitle(value, values, "x", middle(place), room));
  const beside = values.map((value, place) =>
    panelTitle(value, values, "y", 1 - middle(place), room),
  );
  const edge = marginFor(below);
  const side = Math.min(width - edge - 10, count * LARGEST_PANEL + 120);
  const spare = (width - edge - 10 - side) / 2;
  const layout = {
    height: side + edge,
    margin: { t: 8, r: 10 + spare, b: edge - 8, l: edge + spare },
    annotations: [...below, ...beside.slice(1)],
  };
  return { side, layout };
}

export function cornerPlot({ values, pairs }, width) {
  const count = values.length;
  const { side, layout } = grid(values, width);
  const ticks = {
    nticks: side / count > 60 ? 5 : 3,
    showgrid: false,
    automargin: false,
    tickfont: { size: 10 },
  };
  const span = (place) => domain(place, count, Math.min(GAP / side, 0.1 / count));
  const range = ({ low, high }) => [low - (high - low) / 50, high + (high - low) / 50];
  const [traces, shapes] = [[], []];

  // A column shares its x axis and a row its y axis, so that a zoom moves all their panels.
  values.forEach((value, place) => {
    const [xaxis, yaxis] = [axisId("x", place), axisId("y", count + place)];
    const [columns, rows] = [span(place), span(count - 1 - place)];
    const common = { ...ticks, range: range(value), anchor: "free", position: 0 };
    layout[axisKey("x", place)] = axis(null, {
      ...common,
      domain: columns,
      tickangle: side / count > 200 ? 0 : -45,
    });
    if (place)
      layout[axisKey("y", place)] = axis(null, { ...common, range: range(value), domain: rows });
    layout[axisKey("y", count + place)] = { ...DENSITY_AXIS, domain: rows };
    const hovertemplate = `${quantity(value)} = %{x}<extra></extra>`;
    traces.push(histogramTrace(value, 0, { xaxis, yaxis, hovertemplate }));
    shapes.push(...quantileLines(value, xaxis, yaxis));
  });
  for (const pair of pairs) {
    const [xaxis, yaxis] = [axisId("x", pair.across), axisId("y", pair.up)];
    traces.push(...contourTraces(pair, values[pair.across], values[pair.up], { xaxis, yaxis }));
    shapes.push(frame(xaxis, yaxis));
  }
  const names = values.map(valueTitle).join(", ");
  // A zoom outlasts new draws, but not a new choice of values.
  return {
    traces,
    layout: { ...layout, shapes, uirevision: names },
    description: `Corner plot of ${names}`,
  };
}
