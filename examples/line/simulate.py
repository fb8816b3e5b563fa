"""Write data.json: 50 points about the line m = 1.5, b = -3, with an extra scatter of 0.6."""

import json
from pathlib import Path

import numpy as np

random = np.random.default_rng(0)
x = np.sort(random.uniform(0, 10, 50))
yerr = random.uniform(0.2, 0.8, 50)
y = random.normal(1.5 * x - 3, np.hypot(yerr, 0.6))

columns = {"x": x, "y": y, "yerr": yerr}
lines = [f'  "{name}": {json.dumps(values.round(3).tolist())}' for name, values in columns.items()]
Path(__file__).with_name("data.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
