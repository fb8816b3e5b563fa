"""Write data.csv: ten measurements from each of eight laboratories."""

from pathlib import Path

import numpy as np

TRUTH = {"value": 52, "between": 2, "within": 1}

random = np.random.default_rng(0)
rows = [
    f"{lab},{measured:.2f}"
    for lab in ["Aarhus", "Bern", "Cairo", "Delhi", "Evora", "Fukui", "Graz", "Hobart"]
    for bias in [random.normal(0, TRUTH["between"])]
    for measured in random.normal(TRUTH["value"] + bias, TRUTH["within"], 10)
]

if __name__ == "__main__":
    Path(__file__).with_name("data.csv").write_text("\n".join(["lab,measured", *rows, ""]))
