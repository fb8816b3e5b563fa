"""Write data.csv: an X-ray spectrum with an iron line at 6.4 keV."""

from pathlib import Path

import numpy as np

TRUTH = {"continuum": 12, "slope": 1.8, "photons": 220, "centre": 6.4, "width": 0.13}

random = np.random.default_rng(0)
energy = np.arange(4, 9, 0.05)
offset = (energy - TRUTH["centre"]) / TRUTH["width"]
line = TRUTH["photons"] * 0.05 * np.exp(-0.5 * offset**2) / (TRUTH["width"] * np.sqrt(2 * np.pi))
counts = random.poisson(TRUTH["continuum"] * (energy / 6) ** -TRUTH["slope"] + line)
rows = [f"{a:.2f},{b}" for a, b in zip(energy, counts, strict=True)]

if __name__ == "__main__":
    Path(__file__).with_name("data.csv").write_text("\n".join(["energy,counts", *rows, ""]))
