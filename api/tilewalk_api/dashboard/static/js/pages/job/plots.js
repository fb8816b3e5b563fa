// The job's plots: traces, the corner plot, and the fit against the data.

import { address, get } from "../../core/api.js";
import { element, fill } from "../../core/dom.js";
import { count, counted } from "../../core/format.js";
import { cornerPlot } from "../../plots/corner.js";
import { figure } from "../../plots/figure.js";
import { fitCaption, fitKeys, fitPlot } from "../../plots/fit.js";
import { canZoom, loadPlotly } from "../../plots/plotly.js";
import { leftOutNote } from "../../plots/titles.js";
import { tracePlot } from "../../plots/traces.js";
import { card, hint } from "../../widgets/parts.js";
import { failure, loading, prose, quiet } from "../../widgets/states.js";
import { valuePicker } from "../../widgets/value-picker.js";
import { following } from "./following.js";

const FIRST_VALUES = matchMedia("(max-width: 600px)").matches ? 3 : 6;

const share = ({ values, all_values: all }) =>
  values?.length < all && `${values.length} of ${count(all)} values. `;

const PLOTS = {
  traces: {
    title: "Traces",
    compose: tracePlot,
    milliseconds: 1000,
    takesNames: true,
    items: (data) => data.values,
    caption: ({ walkers, all_walkers: all }) =>
      `${walkers.length} of the ${count(all)} walkers, over the band that holds 90% of them all. A settled run shows no drift.`,
  },
  corner: {
    title: "Corner plot",
    compose: cornerPlot,
    milliseconds: 4000,
    takesNames: true,
    items: (data) => data.values,
    caption: ({ sampled, draws }) =>
      `From ${sampled < draws ? `${count(sampled)} of ` : "all "}${counted(draws, "draw")}. Contours hold 68% and 95% of them; ` +
      "lines mark the 16%, 50% and 84% quantiles." +
      (canZoom() ? " Drag to zoom, and double-click to go back." : ""),
  },
  fit: {
    title: "Fit against the data",
    compose: fitPlot,
    milliseconds: 10_000,
    items: (data) => data.panels,
    caption: fitCaption,
    keys: fitKeys,
  },
};

function plotCard({ id, signal, choice }, kind) {
  const { title, compose, milliseconds, takesNames, items, caption, keys } = PLOTS[kind];
  const [plot, state, below] = [
    figure(signal, compose),
    element("div", {}, loading()),
    element("div"),
  ];
  const node = card(title, null, state, plot.node, below);

  async function load() {
    const url = address(
      `ui/jobs/${id}/${kind}`,
      takesNames ? { names: choice.asked, first: FIRST_VALUES } : {},
    );
    const [data] = await Promise.all([get(url, { signal }), loadPlotly()]);
    return data;
  }

  async function show(data) {
    const isEmpty = !items(data).length;
    const skipped = data.skipped ?? [];
    plot.node.hidden = isEmpty;
    fill(state, isEmpty && quiet(skipped.join(" ") || "No draws have been stored."));
    fill(
      below,
      !isEmpty && [keys?.(data), hint(share(data), prose(caption(data)), leftOutNote(data.values))],
    );
    if (isEmpty) return;
    if (kind === "traces") choice.showing(data.values.map((value) => value.name));
    await plot.show(data);
  }

  function fail(error) {
    plot.node.hidden = true;
    fill(below);
    fill(state, failure(error, follower.refresh));
  }

  const follower = following(signal, node, milliseconds, { load, show, fail });
  return { node, ...follower };
}

export function plotParts(context) {
  const { id, signal, choice } = context;
  const [traces, corner, fit] = Object.keys(PLOTS).map((kind) => plotCard(context, kind));
  const find = (search) => get(address(`ui/jobs/${id}/summary`, { search, limit: 40 }), { signal });
  for (const { node, refresh } of [traces, corner]) {
    node.firstChild.after(valuePicker(signal, choice, find));
    choice.addEventListener("ask", refresh);
  }
  const node = element("div.plots", {}, traces.node, corner.node, fit.node);
  return {
    node,
    show(job) {
      node.hidden = !job.progress.steps;
      for (const part of [traces, corner, fit]) part.follow(job);
    },
  };
}
