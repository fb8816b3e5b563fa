// The model language at a glance, since the lab may have no way to the manual.

import { element } from "../../core/dom.js";

const STATEMENTS = {
  "param m ~ uniform(-5, 5)": "A parameter, with a prior. With none, the prior is flat.",
  "param sigma in (0, inf)": "A parameter with bounds.",
  "param a[levels(site)]": "One parameter for each label in a column of text.",
  "line = m * x + b": "A named value. Expressions are Python's, with NumPy's broadcasting.",
  "y ~ normal(line, sigma)":
    "An observation. Also student_t, poisson, bernoulli_logit, mixture and more.",
  "derived root = -b / m": "A value that is stored with each draw.",
  "target += -0.5 * r**2": "Adds to the log density.",
  "def line(x): return m * x + b": "A function of your own. if and for are Python's too.",
  "parameters { real mu; }": "A Stan program is known by its blocks, and runs as it is.",
};

export function reference() {
  const rows = Object.entries(STATEMENTS).map(([code, meaning]) => [
    element("dt", {}, element("code", {}, code)),
    element("dd", {}, meaning),
  ]);
  return element(
    "details",
    {},
    element("summary", {}, "The language at a glance"),
    element("dl.reference", {}, rows),
  );
}
