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
        help="Save the chain as .npz, .csv, .json, .nc (ArviZ), .h5 (emcee) or .zip (Stan).",
    ),
    click.option(
        "--chains",
        type=click.Choice(["walkers", "ensembles"]),
        help="What makes a chain. ArviZ's R-hat and ESS need `ensembles`.  [default: walkers]",
    ),
    click.option("--log-likelihood", is_flag=True, help="Add it, pointwise, to a .nc file."),
    click.option("--joint-log-likelihood", is_flag=True, help="Likewise, but as one variable."),
    click.option("--log-prior", is_flag=True, help="Add it to a .nc file."),
    click.option("--posterior-predictive", is_flag=True, help="Add replicates to a .nc file."),
    click.option(
        "--plots",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="FOLDER",
        help="Save the corner, trace and fit plots there.",
    ),
    click.option("--plot-format", type=click.Choice(["png", "pdf", "svg"]), default="png"),
    click.option("--plot-names", metavar="A,B", help="The values in the corner and trace plots."),
    click.option("--plot-x", metavar="NAME", help="The data on the fit plot's horizontal axis."),
    click.option("--plot-by", metavar="NAME", help="The data whose groups get a curve each."),
    click.option("--plot-forest", metavar="A,B", help="Save a forest plot of these values too."),
    click.option("--plot-label", metavar="NAME=TEXT", multiple=True, help="With TeX between $."),
    click.option("--plot-unit", metavar="NAME=TEXT", multiple=True, help="Likewise."),
)


def output_flags(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class Outputs:
    out: Path | None
    chains: str | None
    log_likelihood: bool
    joint_log_likelihood: bool
    log_prior: bool
    posterior_predictive: bool
    plots: Path | None
    plot_format: str
    plot_names: str | None
    plot_x: str | None
    plot_by: str | None
    plot_forest: str | None
    plot_label: tuple[str, ...]
    plot_unit: tuple[str, ...]

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "Outputs":
        return cls(**{name: flags.pop(name) for name in cls.__dataclass_fields__})

    @property
    def groups(self) -> dict[str, Any]:
        """Those to add to a .nc file."""
        asked = {
            "log_likelihood": "joint" if self.joint_log_likelihood else self.log_likelihood,
            "log_prior": self.log_prior,
            "posterior_predictive": self.posterior_predictive,
        }
        return {name: value for name, value in asked.items() if value}

    def check(self, inputs: list[Path]) -> None:
        ending = self.out.suffix.lower() if self.out else ""
        if self.groups and ending != ".nc":
            raise refusal(f"--{min(self.groups).replace('_', '-')} goes with --out FILE.nc.")
        fixed = {"emcee": "walkers", "stan_csv": "ensembles"}.get(
            files.CHAIN_FORMATS.get(ending, "")
        )
        if fixed and self.chains not in (None, fixed):
            raise refusal(f"The chains of a {ending} file are always {fixed}.")
        choices = (self.plot_names, self.plot_x, self.plot_by, self.plot_forest)
        if any((*choices, self.plot_label, self.plot_unit)) and not self.plots:
            raise refusal("--plot-names, --plot-x and the like go with --plots FOLDER.")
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
        choices: dict[str, dict[str, Any]] = {
            "corner": {"names": self.plot_names},
            "trace": {"names": self.plot_names},
            "fit": {"x": self.plot_x, "by": self.plot_by},
            **({"forest": {"names": self.plot_forest}} if self.plot_forest else {}),
        }
        captions = {"label": self.plot_label, "unit": self.plot_unit}
        for plot, query in choices.items() if self.plots else ():
            path = Path(self.plots or "", f"{plot}.{self.plot_format}")
            try:
                files.save_plot(connection, job_id, plot, path, **query, **captions)
                display.say(f"The {plot} plot is in {path}.")
                written.append(path)
            except Refused as refused:
                display.say_warning(f"There is no {plot} plot. {refused.problems[0]['msg']}")
        return written

    def _save_chain(
        self, connection: Connection, job_id: str, path: Path, part: dict[str, Any]
    ) -> None:
        groups = self.groups
        while True:
            try:
                files.save_chain(connection, job_id, path, chains=self.chains, **groups, **part)
                break
            except Refused as refused:
                if not groups:
                    raise
                problem = refused.problems[0]
                name = next((name for name in groups if name in problem["loc"]), min(groups))
                del groups[name]
                display.say_warning(f"There is no {name.replace('_', ' ')}. {problem['msg']}")
        display.say(f"The chain is in {path}.")
