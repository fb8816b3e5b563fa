// Traces: a few walkers of each value, over the band that holds most of all the walkers.

import { colour } from "../core/theme.js";
import { axis, axisId, axisKey, band, domain, lineTrace, seriesColour } from "./plotly.js";
import { marginFor, panelTitle, quantity, valueTitle } from "./titles.js";

const PANEL_HEIGHTS = { least: 84, most: 260 };
const GAP = 14;

export function tracePlot({ steps, walkers, values }, width) {
  const count = values.length;
  // As tall as the corner plot beside it, where that leaves each panel a useful height.
  const room = Math.max(PANEL_HEIGHTS.least, Math.min((width - 60) / count, PANEL_HEIGHTS.most));
  const names = values.map(valueTitle).join(", ");
  const titles = values.map((value, place) =>
    panelTitle(value, values, "y", 1 - (place + 0.5) / count, room),
  );
  const layout = {
    height: count * room + 52,
    margin: { t: 8, r: 10, b: 44, l: marginFor(titles) },
    annotations: titles,
    uirevision: names,
    xaxis: axis("Step", {
      anchor: axisId("y", count - 1),
      showgrid: false,
      automargin: false,
      exponentformat: "SI",
    }),
  };
  const traces = values.flatMap((value, place) => {
    const yaxis = axisId("y", place);
    const rows = domain(count - 1 - place, count, GAP / (count * room));
    layout[axisKey("y", place)] = axis(null, {
      domain: rows,
      nticks: 5,
      automargin: false,
      tickfont: { size: 10 },
    });
    const paths = value.walkers.map((path, walker) =>
      lineTrace(steps, path, seriesColour(walker, 0.8), 1, {
        yaxis,
        hoverinfo: "all",
        hovertemplate: `${quantity(value)} = %{y}<br>step %{x}, walker ${walkers[walker]}<extra></extra>`,
      }),
    );
    return [...band(steps, value.low, value.high, colour("muted", 0.2), { yaxis }), ...paths];
  });
  return { traces, layout, description: `Traces of ${names}, to step ${steps.at(-1)}` };
}
