"""Times one emcee script as it is, and with only its import changed."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.tables import print_head, print_machine, print_row

ROUNDS = 3


def script(package: str) -> str:
    text = Path(__file__).with_name("line_fit.py").read_text()
    return text.replace("import emcee\n", f"import {package} as emcee\n")


def agreement(first: str, second: str) -> float:
    """The largest difference of a mean or an sd between two reports, in standard errors."""
    one, other = ({k: np.array(v) for k, v in json.loads(text).items()} for text in (first, second))
    error = np.sqrt(sum(r["sd"] ** 2 * r["tau"] / r["draws"] for r in (one, other)))
    gaps = [one["mean"] - other["mean"], (one["sd"] - other["sd"]) * np.sqrt(2)]
    return float(np.max(np.abs(gaps) / error))


def _run(package: str, server: str | None = None) -> tuple[float, str]:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TILEWALK_")}
    environment |= {"TILEWALK_SERVER": server} if server else {}
    began = time.perf_counter()
    report = subprocess.check_output(
        [sys.executable, "-"], input=script(package), text=True, env=environment
    )
    return time.perf_counter() - began, report


def main() -> None:
    print_machine(["emcee", "numpy"])
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tilewalk", "serve", "--port", "0", "--data-dir", folder]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            try:
                url = re.search(r"http://\S+", server.stdout.readline())[0]
                rounds = [
                    (_run("emcee"), _run("tilewalk", url), _run("tilewalk")) for _ in range(ROUNDS)
                ]
            finally:
                server.terminate()
    theirs, running, cold = zip(*rounds, strict=True)
    ways = {
        "emcee": theirs,
        "Tilewalk, a running server's first job": running[:1],
        "Tilewalk, its later jobs": running[1:],
        "Tilewalk, from cold, with a private server": cold,
    }
    print_head(
        f"32 walkers and 5,000 steps: median seconds of {ROUNDS} rounds, and ratios to emcee's",
        ["Sampler", "`run_mcmc`", "Ratio", "Whole script", "Ratio"],
    )
    base = None
    for way, runs in ways.items():
        sampling = statistics.median(json.loads(report)["seconds"] for _, report in runs)
        whole = statistics.median(seconds for seconds, _ in runs)
        base = base or (sampling, whole)
        print_row([way, sampling, sampling / base[0], whole, whole / base[1]])
    print(f"\nemcee: {theirs[0][1]}Tilewalk: {cold[0][1]}", end="")
    print(f"They differ by at most {agreement(theirs[0][1], cold[0][1]):.1f} standard errors.")


if __name__ == "__main__":
    main()
