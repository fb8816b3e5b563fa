"""Write data.csv: 30 points on a gentle parabola."""

from pathlib import Path

import numpy as np

TRUTH = {"a": 1, "b": 2, "c": 0.8}

random = np.random.default_rng(0)
x = np.linspace(-1, 1, 30)
y = random.normal(TRUTH["a"] + TRUTH["b"] * x + TRUTH["c"] * x**2, 0.3)
rows = [f"{a:.3f},{b:.3f},0.3" for a, b in zip(x, y, strict=True)]

if __name__ == "__main__":
    Path(__file__).with_name("data.csv").write_text("\n".join(["x,y,yerr", *rows, ""]))
