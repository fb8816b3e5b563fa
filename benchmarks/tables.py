"""Prints results as the Markdown tables that the docs hold."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from statistics import geometric_mean

from tilewalk_engine.backends.cpu.target import host

from benchmarks.engine import CORES


def rounded(number: float) -> str:
    short = float(f"{number:.3g}")
    return f"{short:,.0f}" if short >= 100 else f"{short:g}"


def print_row(cells: Sequence[str | float]) -> None:
    texts = (cell if isinstance(cell, str) else rounded(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_head(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|---" * len(columns) + "|", flush=True)


def print_means(ratios: Sequence[Sequence[float]], columns: Sequence[str]) -> None:
    """`ratios` holds the last cells of each row."""
    means = [geometric_mean(each) if min(each) else 0 for each in zip(*ratios, strict=True)]
    print_row(["Geometric mean", *[""] * (len(columns) - len(means) - 1), *means])


def print_machine(packages: Sequence[str]) -> None:
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    print(
        f"{CORES} cores of {host().processor}; Python {platform.python_version()}, {versions}",
        flush=True,
    )
