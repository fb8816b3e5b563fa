"""Write data.csv: 80 points about a line, some of them thrown far off."""

from pathlib import Path

import numpy as np

TRUTH = {"m": 1.2, "b": 2, "outliers": 0.12, "spread": 5}

random = np.random.default_rng(0)
x = np.sort(random.uniform(0, 10, 80))
yerr = random.uniform(0.3, 0.8, 80)
width = np.where(random.random(80) < TRUTH["outliers"], TRUTH["spread"], yerr)
y = random.normal(TRUTH["m"] * x + TRUTH["b"], width)
rows = [f"{a:.2f},{b:.2f},{c:.2f}" for a, b, c in zip(x, y, yerr, strict=True)]

if __name__ == "__main__":
    Path(__file__).with_name("data.csv").write_text("\n".join(["x,y,yerr", *rows, ""]))
