"""Times uploads and a batch: `python -m benchmarks.files [upload] [large] [batch]`."""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import tilewalk

MODEL = "param m\nparam b\ny ~ normal(m * x + b, 0.5)\n"


def uploads(folder: Path, millions: list[int]) -> None:
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(10**6, 10)), list("abcdefghij"))
    table.write_csv(text := io.BytesIO())
    header, _, rows = text.getvalue().partition(b"\n")
    path = folder / "table.csv"
    with tilewalk.Client() as client:
        client.check("param a ~ normal(0, 1)")  # waits for the server to start
        for count in millions:
            with path.open("wb") as file:
                file.writelines([header + b"\n", *[rows] * count])
            begun = time.perf_counter()
            dataset = client.upload(path)
            seconds = time.perf_counter() - begun
            assert dataset["variables"]["j"]["shape"] == [count * 10**6]
            print(f"{count:2} million rows, {path.stat().st_size / 1e6:,.0f} MB: {seconds:.1f} s")
            if count == 1:
                begun = time.perf_counter()
                np.loadtxt(path, delimiter=",", skiprows=1)
                print(f"   numpy.loadtxt on the same file: {time.perf_counter() - begun:.1f} s")


def batch(folder: Path) -> None:
    (folder / "model.tw").write_text(MODEL)
    names = [f"{number}.csv" for number in range(500)]
    for number, name in enumerate(names):
        rows = "".join(f"{x},{number + 2 * x + 0.5 * (-1) ** x}\n" for x in range(10))
        (folder / name).write_text("x,y\n" + rows + "ragged\n" * (number == 250))
    command = [sys.executable, "-m", "tilewalk", "run", "model.tw", "--out", "all.csv", "--each"]
    begun = time.perf_counter()
    subprocess.run([*command, *names], cwd=folder, env=os.environ | {"XDG_CACHE_HOME": str(folder)})
    seconds = time.perf_counter() - begun
    found = pl.read_csv(folder / "all.csv").filter(parameter="b")["mean"].cast(float).to_numpy()
    error = np.abs(found - np.delete(np.arange(500), 250) - 0.1364).max()
    print(f"500 files: {seconds:.1f} s. The worst intercept is off by {error / 0.2939:.2f} sd.")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["upload", "large", "batch"]
    with tempfile.TemporaryDirectory() as scratch:
        if "upload" in wanted:
            uploads(Path(scratch), [1, 1, 10] if "large" in wanted else [1, 1])
        if "batch" in wanted:
            batch(Path(scratch))
