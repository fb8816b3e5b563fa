"""What the commands that run the server's code share."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click

from tilewalk.installed import HOW_TO_INSTALL_SERVER, has_server

DEVICE_HELP = "cpu, cuda:N, ipu:N, ipu:N,M (one job takes both) or torch-cpu."


def _require_server(context: click.Context, _: click.Parameter, folder: Path | None) -> Path | None:
    if not has_server() and not context.resilient_parsing:
        raise click.ClickException(HOW_TO_INSTALL_SERVER)
    return folder


# Every command that runs the server's code takes this, so it is where that code is asked for.
data_dir_option = click.option(
    "--data-dir",
    callback=_require_server,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where jobs are kept.  [default: TILEWALK_DATA_DIR, or the user data folder]",
)


@contextmanager
def reporting_set_up() -> Iterator[None]:
    """Report a bad set-up without a traceback."""
    from tilewalk_jobs.errors import SetupError

    try:
        yield
    except (SetupError, OSError) as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def hosting() -> Iterator[ExitStack]:
    """Make this process the server's own, and unwind the stack on Ctrl-C and SIGTERM."""
    # These would be another project's, and Celery lets them overrule whatever it is told.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with reporting_set_up(), suppress(KeyboardInterrupt), ExitStack() as stack:
        yield stack
