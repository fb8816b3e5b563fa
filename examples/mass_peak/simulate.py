"""Write data.csv: the masses of 1,500 events, a tenth of them in a peak."""

from pathlib import Path

import numpy as np

TRUTH = {"share": 0.1, "peak": 125, "width": 1.8, "rate": 0.03}

random = np.random.default_rng(0)
inside = 1 - np.exp(-60 * TRUTH["rate"])
background = 100 - np.log1p(-inside * random.random(1500)) / TRUTH["rate"]
signal = random.normal(TRUTH["peak"], TRUTH["width"], 1500)
rows = [
    f"{mass:.2f}" for mass in np.where(random.random(1500) < TRUTH["share"], signal, background)
]

if __name__ == "__main__":
    Path(__file__).with_name("data.csv").write_text("\n".join(["mass", *rows, ""]))
