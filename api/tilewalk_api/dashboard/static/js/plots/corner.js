// The corner plot: each value's histogram, and the contours of each pair.

import { percent } from "../core/format.js";
import { colour } from "../core/theme.js";
import {
  axis,
  axisId,
  axisKey,
  domain,
  histogramTrace,
  plain,
  seriesColour,
  valueTitle,
} from "./plotly.js";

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

export function cornerPlot({ values, pairs }, width) {
  const count = values.length;
  const side = Math.min(width - 72, count * LARGEST_PANEL + 120);
  const spare = (width - 72 - side) / 2;
  const names = values.map(valueTitle);
  const layout = {
    height: (count === 1 ? 240 : side) + 68,
    margin: { t: 8, r: 10 + spare, b: 60, l: 62 + spare },
    shapes: [],
    uirevision: names.join(), // a zoom outlasts new draws, but not a new choice of values
  };
  const traces = [];
  const isRoomy = side / count > 70;
  const ticks = { nticks: side / count > 150 ? 6 : 4, showgrid: false, showticklabels: isRoomy };
  const span = (place) => domain(place, count, GAP / side);
  const range = ({ low, high }) => [low - (high - low) / 50, high + (high - low) / 50];
  const title = (place) => (isRoomy ? names[place] : values[place].name);

  // A column shares its x axis and a row its y axis, so that a zoom moves all their panels.
  values.forEach((value, place) => {
    const [xaxis, yaxis] = [axisId("x", place), axisId("y", count + place)];
    const rows = { domain: span(count - 1 - place) };
    layout[axisKey("x", place)] = axis(title(place), {
      ...ticks,
      domain: span(place),
      range: range(value),
      anchor: "free",
      position: 0,
      tickangle: side / count > 200 ? 0 : -45,
    });
    layout[axisKey("y", count + place)] = {
      ...rows,
      visible: false,
      fixedrange: true,
      rangemode: "tozero",
    };
    if (place) {
      layout[axisKey("y", place)] = axis(title(place), {
        ...ticks,
        ...rows,
        range: range(value),
        anchor: "x",
      });
    }
    const hovertemplate = `${plain(names[place])} = %{x}<extra></extra>`;
    traces.push(histogramTrace(value, 0, { xaxis, yaxis, hovertemplate }));
    layout.shapes.push(...quantileLines(value, xaxis, yaxis));
  });
  for (const pair of pairs) {
    const [xaxis, yaxis] = [axisId("x", pair.across), axisId("y", pair.up)];
    traces.push(...contourTraces(pair, values[pair.across], values[pair.up], { xaxis, yaxis }));
    layout.shapes.push({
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
  }
  return { traces, layout, description: `Corner plot of ${names.join(", ")}` };
}
