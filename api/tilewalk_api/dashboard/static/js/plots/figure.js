// A place for one plot, which follows the page's width and theme, and is freed with the page.

import { debounced, element } from "../core/dom.js";
import { draw } from "./plotly.js";

/** `compose(data, width)` gives `{traces, layout, description}`. Plotly must have been loaded. */
export function figure(signal, compose) {
  const plot = element("div.plot", { "aria-hidden": "true" });
  const node = element("div.figure", { role: "img" }, plot);
  let data, drawnWidth;

  async function redraw() {
    drawnWidth = node.clientWidth;
    if (!data || !drawnWidth) return;
    const composed = compose(data, drawnWidth);
    node.ariaLabel = composed.description;
    await draw(plot, composed, drawnWidth);
  }

  const resized = debounced(signal, 100, () => node.clientWidth !== drawnWidth && redraw());
  const observer = new ResizeObserver(resized);
  observer.observe(node);
  window.addEventListener("themechange", redraw, { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    window.Plotly?.purge(plot);
  });

  return {
    node,
    async show(fresh) {
      data = fresh;
      await new Promise((resolve) => setTimeout(resolve)); // a task of its own, so the page answers between plots
      if (!signal.aborted) await redraw();
    },
  };
}
