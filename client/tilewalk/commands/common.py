"""What the commands that talk to a server share: flags, error reports and exit codes."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from tilewalk import display, files
from tilewalk.connection import Connection
from tilewalk.errors import Error, Json, Refused, refusal

FAILED, REFUSED, UNCONVERGED = 1, 2, 3

Input = click.Path(exists=True, dir_okay=False, path_type=Path)
Output = click.Path(dir_okay=False, path_type=Path)

server_option = click.option(
    "--server",
    envvar="TILEWALK_SERVER",
    default="http://127.0.0.1:8000",
    metavar="URL",
    help="[default: TILEWALK_SERVER, or http://127.0.0.1:8000]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
plots_option = click.option(
    "--plots",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Save the corner, trace and fit plots there.",
)
plot_format_option = click.option(
    "--plot-format", type=click.Choice(["png", "pdf"]), default="png", show_default=True
)
log_likelihood_option = click.option(
    "--log-likelihood", is_flag=True, help="Add the pointwise log likelihood to a .nc file."
)


@dataclass
class ModelFile:
    """Where a model's faults point."""

    path: Path | None = None
    text: str = ""


@contextmanager
def reporting(as_json: bool = False) -> Iterator[ModelFile]:
    """Turn an error into a message and an exit status."""
    model = ModelFile()
    try:
        yield model
    except Refused as refused:
        if as_json:
            display.show_json({"detail": refused.problems})
        display.show_problems(refused.problems, model.path, model.text)
        sys.exit(REFUSED)
    except BrokenPipeError:
        raise  # as after `| head`; click ends quietly
    except (Error, OSError) as error:
        if as_json:
            display.show_json({"detail": [{"loc": [], "msg": str(error), "type": "error"}]})
        display.say_error(str(error))
        sys.exit(FAILED)


@contextmanager
def connected(server: str, as_json: bool = False) -> Iterator[Connection]:
    with reporting(as_json), closing(Connection(server)) as connection:
        yield connection


def exit_status(job: Json) -> int:
    if job["status"] != "succeeded":
        return FAILED
    return UNCONVERGED if job["sampler"]["steps"] is None and not job["converged"] else 0


@dataclass(frozen=True)
class Outputs:
    """The files to make of a job."""

    chain: Path | None
    plots: Path | None
    plot_format: str
    log_likelihood: bool

    def check(self, inputs: list[Path]) -> None:
        if self.log_likelihood and not (self.chain and self.chain.suffix.lower() == ".nc"):
            raise refusal("--log-likelihood goes with --out FILE.nc.")
        if self.plots:
            try:
                self.plots.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise refusal(f"Cannot make the folder {self.plots}: {error.strerror}.") from None
            files.check_destination(self.plots / "corner.png", files.PLOT_FORMATS, inputs)
        if self.chain:
            files.check_destination(self.chain, files.CHAIN_FORMATS, inputs)

    def save(self, connection: Connection, job_id: str, **part: object) -> None:
        if self.chain:
            self._save_chain(connection, job_id, self.chain, part)
        for plot in files.PLOTS if self.plots else ():
            path = Path(self.plots or "", f"{plot}.{self.plot_format}")
            query = {"names": part.get("names")} if plot != "fit" else {"x": part.get("x")}
            try:
                files.save_plot(connection, job_id, plot, path, **query)
                display.say(f"The {plot} plot is in {path}.")
            except Refused as refused:
                if any(query.values()):
                    raise
                display.say_warning(f"There is no {plot} plot. {refused.problems[0]['msg']}")

    def _save_chain(self, connection: Connection, job_id: str, path: Path, part: Json) -> None:
        query = {name: value for name, value in part.items() if name != "x"}
        try:
            files.save_chain(connection, job_id, path, log_likelihood=self.log_likelihood, **query)
        except Refused as refused:
            if not self.log_likelihood:
                raise
            files.save_chain(connection, job_id, path, **query)  # a private server keeps no copy
            display.say_warning(f"There is no log likelihood. {refused.problems[0]['msg']}")
        display.say(f"The chain is in {path}.")
