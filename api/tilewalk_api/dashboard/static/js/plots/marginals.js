// One panel for each value, with the histograms of several jobs laid over each other.

import {
  axis,
  axisId,
  axisKey,
  DENSITY_AXIS,
  domain,
  exponentFor,
  histogramTrace,
} from "./plotly.js";
import { plain, shortened } from "./titles.js";

const LEAST_WIDTH = 300;
const PANEL_HEIGHT = 170;
const GAPS = { across: 28, down: 64 };

/** `jobs` holds `{name, values}` for each, in the order of their colours. */
export function marginalPlot({ names, jobs }, width) {
  const columns = Math.max(1, Math.min(names.length, Math.floor(width / LEAST_WIDTH)));
  const rows = Math.ceil(names.length / columns);
  const height = rows * (PANEL_HEIGHT + GAPS.down) - GAPS.down;
  const layout = {
    height: height + 60,
    margin: { t: 8, r: 12, b: 52, l: 12 },
    hovermode: "x",
    uirevision: names.join(),
  };
  const traces = names.flatMap((name, place) => {
    const [xaxis, yaxis] = [axisId("x", place), axisId("y", place)];
    const across = domain(place % columns, columns, GAPS.across / width);
    const down = domain(rows - 1 - Math.floor(place / columns), rows, GAPS.down / height);
    const { low } = jobs.flatMap((job) => job.values).find((value) => value.name === name);
    layout[axisKey("x", place)] = axis(shortened(name, names), {
      exponentformat: exponentFor(low),
      domain: across,
      anchor: yaxis,
      nticks: 6,
      showgrid: false,
    });
    layout[axisKey("y", place)] = {
      domain: down,
      anchor: xaxis,
      ...DENSITY_AXIS,
    };
    return jobs.flatMap((job, series) => {
      const value = job.values.find((candidate) => candidate.name === name);
      const hovertemplate = `${plain(job.name, 60)}<br>${plain(name)} = %{x}<extra></extra>`;
      return value ? [histogramTrace(value, series, { xaxis, yaxis, hovertemplate })] : [];
    });
  });
  return { traces, layout, description: `Marginal posteriors of ${names.join(", ")}` };
}
