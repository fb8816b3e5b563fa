"""The files that `run` and `download` make of a job."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from tilewalk import display, files
from tilewalk.connection import Connection
from tilewalk.errors import Refused, refusal

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option(
        "--out",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Save the chain as .npz, .csv, .json, .nc (ArviZ) or .h5 (emcee).",
    ),
    click.option("--log-likelihood", is_flag=True, help="Add it, pointwise, to a .nc file."),
    click.option(
        "--plots",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="FOLDER",
        help="Save the corner, trace and fit plots there.",
    ),
    click.option("--plot-format", type=click.Choice(["png", "pdf"]), default="png"),
    click.option("--plot-names", metavar="A,B", help="The values in the corner and trace plots."),
    click.option("--plot-x", metavar="NAME", help="The data on the fit plot's horizontal axis."),
)


def output_flags(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class Outputs:
    out: Path | None
    log_likelihood: bool
    plots: Path | None
    plot_format: str
    plot_names: str | None
    plot_x: str | None

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "Outputs":
        return cls(**{name: flags.pop(name) for name in cls.__dataclass_fields__})

    def check(self, inputs: list[Path]) -> None:
        if self.log_likelihood and not (self.out and self.out.suffix.lower() == ".nc"):
            raise refusal("--log-likelihood goes with --out FILE.nc.")
        if (self.plot_names or self.plot_x) and not self.plots:
            raise refusal("--plot-names and --plot-x go with --plots FOLDER.")
        if self.plots:
            try:
                self.plots.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise refusal(f"Cannot make the folder {self.plots}: {error.strerror}.") from None
            files.check_destination(self.plots / "corner.png", files.PLOT_FORMATS, inputs)
        if self.out:
            files.check_destination(self.out, files.CHAIN_FORMATS, inputs)

    def save(self, connection: Connection, job_id: str, **part: Any) -> list[Path]:
        """A private server keeps no copy, so one file that is refused must not cost the others."""
        written = []
        if self.out:
            self._save_chain(connection, job_id, self.out, part)
            written.append(self.out)
        for plot in files.PLOTS if self.plots else ():
            path = Path(self.plots or "", f"{plot}.{self.plot_format}")
            query = {"x": self.plot_x} if plot == "fit" else {"names": self.plot_names}
            try:
                files.save_plot(connection, job_id, plot, path, **query)
                display.say(f"The {plot} plot is in {path}.")
                written.append(path)
            except Refused as refused:
                display.say_warning(f"There is no {plot} plot. {refused.problems[0]['msg']}")
        return written

    def _save_chain(
        self, connection: Connection, job_id: str, path: Path, part: dict[str, Any]
    ) -> None:
        try:
            files.save_chain(connection, job_id, path, log_likelihood=self.log_likelihood, **part)
        except Refused as refused:
            if not self.log_likelihood:
                raise
            files.save_chain(connection, job_id, path, **part)
            display.say_warning(f"There is no log likelihood. {refused.problems[0]['msg']}")
        display.say(f"The chain is in {path}.")
