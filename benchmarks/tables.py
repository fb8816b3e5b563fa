"""Prints results as the Markdown tables that the docs hold."""

from collections.abc import Sequence
from importlib.metadata import version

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
    print("|---" * len(columns) + "|")


def print_machine(packages: Sequence[str]) -> None:
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    print(f"{CORES} cores of {host().processor}; {versions}")
