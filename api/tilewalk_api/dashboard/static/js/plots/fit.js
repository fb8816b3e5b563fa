// Each observation against the model's prediction, with the residuals below.

import { element } from "../core/dom.js";
import { colour } from "../core/theme.js";
import {
  axis,
  axisId,
  axisKey,
  band,
  domain,
  exponentFor,
  lineTrace,
  seriesColour,
  swatch,
} from "./plotly.js";
import { plain } from "./titles.js";

const LEAST_WIDTH = 520;
const PANEL_HEIGHT = 340;
const RESIDUAL_SHARE = 0.27;
const GAPS = { across: 80, down: 64 };
const CENSORED_SYMBOLS = ["triangle-down", "circle", "triangle-up"];
const SHADES = [
  { low: 0, high: 3, opacity: 0.15 },
  { low: 1, high: 2, opacity: 0.25 },
];

const sum = (one, other, sign = 1) =>
  one.map((value, place) =>
    value === null || other[place] === null ? null : value + sign * other[place],
  );

const namesOf = (panels) => [...new Set(panels.map((panel) => panel.name))];

/** Each part of a panel, with its colours. Groups' bands overlap, so each has one pale band. */
function partsOf(panel) {
  if (!panel.groups.length) {
    const dot = colour("text", 0.85);
    return [[panel, { series: 0, shades: SHADES, dot, censored: seriesColour(1) }]];
  }
  return panel.groups.map((group, series) => {
    const dot = seriesColour(series);
    return [group, { series, shades: [{ ...SHADES[1], opacity: 0.15 }], dot, censored: dot }];
  });
}

/** Nothing is known between the points of a model with no curve, so each has its own bar. */
function modelTraces({ curve, points, is_histogram: isHistogram }, look, isResidual, width, axes) {
  const { x, centre, offsets } = curve ?? points;
  const middle = isResidual ? centre.map(() => 0) : centre;
  const limits = offsets.map((offset) => sum(middle, offset));
  if (curve || isHistogram) {
    const shades = look.shades.flatMap(({ low, high, opacity }) =>
      band(x, limits[low], limits[high], seriesColour(look.series, opacity), axes),
    );
    const traces = [...shades, lineTrace(x, middle, seriesColour(look.series), 1.5, axes)];
    return traces.map((trace) => ({
      ...trace,
      line: { ...trace.line, shape: curve ? "linear" : "hvh" },
    }));
  }
  const thickness = Math.min(12, Math.max(1, (0.5 * width) / x.length));
  const bars = look.shades.map(({ low, high, opacity }) =>
    lineTrace(
      x.flatMap((place) => [place, place, null]),
      x.flatMap((_, point) => [limits[low][point], limits[high][point], null]),
      seriesColour(look.series, opacity),
      thickness,
      axes,
    ),
  );
  const marker = {
    symbol: "line-ew-open",
    size: Math.max(thickness, 3),
    color: seriesColour(look.series),
    line: { width: 1.5 },
  };
  return [...bars, { x, y: middle, mode: "markers", marker, hoverinfo: "skip", ...axes }];
}

function dataTrace(panel, look, isResidual, axes) {
  const { points, observed, errors, censored, x_label: across, y_label: up } = panel;
  const isCrowded = observed.length > 150;
  const [size, dot] = [isCrowded ? 3 : 5, look.dot];
  return {
    x: points.x,
    y: isResidual ? sum(observed, points.centre, -1) : observed,
    mode: "markers",
    marker: censored
      ? {
          size: censored.map((side) => (side ? 2 * size : size)),
          color: censored.map((side) => (side ? look.censored : dot)),
          symbol: censored.map((side) => CENSORED_SYMBOLS[side + 1]),
          line: { width: 0 },
        }
      : { size, color: dot },
    error_y: errors
      ? { array: errors, width: 0, thickness: 1, color: colour("text", isCrowded ? 0.2 : 0.5) }
      : undefined,
    hovertemplate: `${plain(across)} = %{x}<br>${isResidual ? "residual" : plain(up)} = %{y}<extra></extra>`,
    ...axes,
  };
}

export function fitPlot({ panels }, width) {
  const columns = Math.min(panels.length, width >= 2 * LEAST_WIDTH ? 2 : 1);
  const rows = Math.ceil(panels.length / columns);
  const height = rows * (PANEL_HEIGHT + GAPS.down) - GAPS.down;
  const layout = { height: height + 52, uirevision: "fit" };
  const traces = panels.flatMap((panel, place) => {
    const xaxis = axisId("x", place);
    const [bottom, top] = domain(rows - 1 - Math.floor(place / columns), rows, GAPS.down / height);
    const split = bottom + RESIDUAL_SHARE * (top - bottom);
    const across = domain(place % columns, columns, GAPS.across / width);
    layout[axisKey("x", place)] = axis(panel.x_label, {
      exponentformat: exponentFor(panel.points.x[0]),
      domain: across,
      anchor: axisId("y", 2 * place + 1),
      showgrid: false,
      ...(panel.ticks.length > 0 && {
        tickvals: panel.points.x,
        ticktext: panel.ticks.map((tick) => plain(tick, 16, panel.ticks)),
      }),
    });
    layout[axisKey("y", 2 * place)] = axis(panel.y_label, {
      exponentformat: exponentFor(panel.observed[0]),
      domain: [split + 12 / height, top],
      anchor: xaxis,
    });
    layout[axisKey("y", 2 * place + 1)] = axis("residual", {
      domain: [bottom, split],
      anchor: xaxis,
      nticks: 4,
    });
    return [false, true].flatMap((isResidual) => {
      const axes = { xaxis, yaxis: axisId("y", 2 * place + isResidual) };
      const parts = partsOf(panel);
      return [
        ...parts.flatMap((part) => modelTraces(...part, isResidual, width / columns, axes)),
        ...parts.map((part) => dataTrace(...part, isResidual, axes)),
      ];
    });
  });
  return {
    traces,
    layout,
    description: `The fit of ${namesOf(panels).join(", ")}, with residuals`,
  };
}

/** The names of the groups' colours, once for each column that gives some. */
export function fitKeys({ panels }) {
  const keys = panels
    .filter(({ by }) => by)
    .map(({ by, groups }) => [by, ...groups.map(({ name }) => name)]);
  return [...new Map(keys.map((key) => [JSON.stringify(key), key])).values()].map(
    ([by, ...names]) =>
      element(
        "p.key",
        { "aria-label": `Colours of ${by}` },
        element("code", {}, by),
        names.map((name, place) => element("span", {}, swatch(place), name)),
      ),
  );
}

export function fitCaption({ panels, observations }) {
  const errors = [...new Set(panels.map((panel) => panel.error_name).filter(Boolean))];
  return [
    panels.every(({ by }) => by)
      ? "The points are the data. The shades are where the model expects 68% of each group's."
      : "The points are the data. The shades are where the model expects 68% and 95% of them.",
    panels.some(({ by }) => by) && panels.some(({ by }) => !by) && "A group's shade holds 68%.",
    ...panels.map((panel) => panel.caveat),
    errors.length > 0 && `The error bars are from \`${errors.join("`, `")}\`.`,
    panels.some((panel) => panel.censored) &&
      "A triangle is a censored value, and points the way in which the true one lies.",
    panels.some((panel) => panel.is_thinned) && "Only an even sample of the points is drawn.",
    observations > namesOf(panels).length &&
      `These are the first ${namesOf(panels).length} of ${observations} observations.`,
  ]
    .filter(Boolean)
    .join(" ");
}
