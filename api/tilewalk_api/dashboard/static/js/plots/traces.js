// Traces: a few walkers of each value, over the band that holds most of all the walkers.

import { colour } from "../core/theme.js";
import {
  axis,
  axisId,
  axisKey,
  band,
  domain,
  lineTrace,
  plain,
  seriesColour,
  valueTitle,
} from "./plotly.js";

const PANEL_HEIGHT = 96;
const GAP = 14;

export function tracePlot({ steps, walkers, values }) {
  const count = values.length;
  const height = count * (PANEL_HEIGHT + GAP);
  const names = values.map(valueTitle);
  const layout = {
    height: height + 52,
    uirevision: names.join(),
    xaxis: axis("Step", { anchor: axisId("y", count - 1), showgrid: false, exponentformat: "SI" }),
  };
  const traces = values.flatMap((value, place) => {
    const yaxis = axisId("y", place);
    const rows = domain(count - 1 - place, count, GAP / height);
    layout[axisKey("y", place)] = axis(null, { domain: rows, nticks: 4 });
    layout[axisKey("y", place)].title = {
      text: plain(names[place], 15),
      standoff: 6,
      font: { size: 13, color: colour("text") },
    };
    const paths = value.walkers.map((path, walker) =>
      lineTrace(steps, path, seriesColour(walker, 0.8), 1, {
        yaxis,
        hoverinfo: "all",
        hovertemplate: `${plain(names[place])} = %{y}<br>step %{x}, walker ${walkers[walker]}<extra></extra>`,
      }),
    );
    return [...band(steps, value.low, value.high, colour("muted", 0.2), { yaxis }), ...paths];
  });
  return { traces, layout, description: `Traces of ${names.join(", ")}, to step ${steps.at(-1)}` };
}
