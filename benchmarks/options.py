"""The command line that the benchmarks share, so that any part of one can be run alone."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from pathlib import Path

from benchmarks.problems import Problem


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"Give a whole number above 0, not {text}.")
    return int(text)


def new_file(text: str) -> Path:
    if not (path := Path(text)).parent.is_dir():
        raise ArgumentTypeError(f"There is no folder {path.parent}. Create it first.")
    return path


class Options(ArgumentParser):
    def __init__(self, description: str | None, *, seeds: int = 0, rounds: int = 0) -> None:
        """`seeds` and `rounds` are the defaults of those options, where the benchmark has them."""
        super().__init__(description=description)
        self.add_argument("names", nargs="*", help="the cases to run; with none, all")
        for name, default in {"--seeds": seeds, "--rounds": rounds}.items():
            if default:
                text = f"how many a figure is taken from ({default})"
                self.add_argument(name, type=count, default=default, help=text)

    def add_stan_file(self) -> None:
        text = "a JSON file of Stan's runs: those in it are not run again, and others are added"
        self.add_argument("--stan", type=new_file, metavar="FILE", help=text)

    def names(self, arguments: Namespace, known: Iterable[str]) -> list[str]:
        known = list(known)
        if unknown := [name for name in arguments.names if name not in known]:
            self.error(f"There is no case {unknown[0]}. Choose from {', '.join(known)}.")
        return arguments.names or known

    def problems(self, arguments: Namespace, known: Iterable[Problem]) -> list[Problem]:
        by_name = {problem.name: problem for problem in known}
        return [by_name[name] for name in self.names(arguments, by_name)]
