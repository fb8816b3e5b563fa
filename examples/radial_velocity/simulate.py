"""Write data.csv: 60 velocities over three orbits."""

from pathlib import Path

import numpy as np

TRUTH = {
    "period": 39.5,
    "amplitude": 24,
    "e": 0.4,
    "omega": 1,
    "phase": -0.5,
    "offset": 3,
    "jitter": 2,
}

random = np.random.default_rng(0)
day = np.sort(random.uniform(0, 120, 60)).round(3)
error = random.uniform(1, 2.5, 60)
e, omega = TRUTH["e"], TRUTH["omega"]
mean_anomaly = anomaly = TRUTH["phase"] + 2 * np.pi * (day - 60) / TRUTH["period"]
for _ in range(60):
    anomaly = mean_anomaly + e * np.sin(anomaly)
true_anomaly = 2 * np.arctan(np.sqrt((1 + e) / (1 - e)) * np.tan(anomaly / 2))
orbit = TRUTH["offset"] + TRUTH["amplitude"] * (np.cos(true_anomaly + omega) + e * np.cos(omega))
velocity = random.normal(orbit, np.hypot(error, TRUTH["jitter"]))
rows = [f"{a:.3f},{b:.2f},{c:.2f}" for a, b, c in zip(day, velocity, error, strict=True)]

if __name__ == "__main__":
    Path(__file__).with_name("data.csv").write_text("\n".join(["day,velocity,error", *rows, ""]))
