"""`tilewalk serve`: the API, with a worker in the same process."""

import gc
import ipaddress
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import click

from tilewalk.commands.hosting import DEVICE_HELP, data_dir_option, hosting


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen at.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="[default: 8000]")
@data_dir_option
@click.option("--device", "devices", multiple=True, help=f"A further worker: {DEVICE_HELP}")
@click.option("--no-worker", is_flag=True, help="Leave the jobs to `tilewalk worker`.")
@click.option("--private", is_flag=True, hidden=True, help="Serve the parent process alone.")
def serve(
    host: str,
    port: int,
    data_dir: Path | None,
    devices: tuple[str, ...],
    no_worker: bool,
    private: bool,
) -> None:
    """Run the API and a CPU worker. No Redis or database server is needed."""
    if devices and no_worker:
        raise click.UsageError("--device starts a worker, so it cannot go with --no-worker.")
    with hosting() as stack:
        listener = _listen(host, 0 if private else port)
        if private:
            data_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tilewalk-")))
            _meet_parent(listener)
        names = () if no_worker else ("cpu", *devices)
        _serve(stack, listener, data_dir, names, quiet=private)


def _listen(host: str, port: int) -> socket.socket:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        message = "Give an IP address: 127.0.0.1 for this machine alone, or 0.0.0.0 for any."
        raise click.BadParameter(message, param_hint="--host") from None
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        message = f"Cannot use port {port} of {address}: {os.strerror(error.errno or 0)}."
        raise click.ClickException(f"{message} Try another --port or --host.") from None
    # Without it, each reply waits 40 ms for a delayed ACK. Connections inherit it as they arrive,
    # and a private server's first arrives while it loads.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _meet_parent(listener: socket.socket) -> None:
    """Tell it the address, and stop when it says so or dies."""
    pipe = os.dup(0)

    def watch() -> None:
        os.read(pipe, 1)
        signal.raise_signal(signal.SIGTERM)

    click.echo(f"\nhttp://127.0.0.1:{listener.getsockname()[1]}")
    # Nobody reads further output. And Windows loads no library while standard input is being read.
    with Path(os.devnull).open("r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    threading.Thread(target=watch, daemon=True).start()


def _serve(
    stack: ExitStack,
    listener: socket.socket,
    data_dir: Path | None,
    names: tuple[str, ...],
    quiet: bool,
) -> None:
    gc.disable()  # what is loaded lives on, and collecting it slows both start and exit
    from tilewalk_jobs.logs import configure_logging
    from tilewalk_jobs.settings import load_settings
    from tilewalk_worker.device_name import distinct
    from tilewalk_worker.device_process import DeviceProcess

    settings = load_settings(data_dir)
    if quiet:  # standard error is the terminal of `tilewalk run`
        settings = settings.model_copy(update={"log_level": "warning", "log_format": "text"})
    configure_logging(settings)
    # Started before the heavy imports below, so that both processes load at once.
    devices = [stack.enter_context(closing(DeviceProcess(n, settings))) for n in distinct(names)]

    from tilewalk_api.access import is_loopback
    from tilewalk_api.app import Server
    from tilewalk_api.service import Service
    from tilewalk_jobs.accounts import has_users
    from tilewalk_jobs.database import Database
    from tilewalk_jobs.installation import join
    from tilewalk_jobs.ownership import using_data_dir
    from tilewalk_worker.worker import Worker

    database = Database(settings)
    stack.enter_context(using_data_dir(settings, database))
    join(settings, database, as_server=True)
    host, port = listener.getsockname()[:2]
    service = Service(settings, database, is_loopback(host))
    if not is_loopback(host) and not has_users(database):
        click.echo("Until `tilewalk users add` makes a user, requests are refused.", err=True)
    for device in devices:
        device.require_accelerators()
    notify = service.waiters.notify
    workers = [stack.enter_context(Worker(settings, database, each, notify)) for each in devices]
    service.worker_is_ready = lambda: all(worker.is_ready() for worker in workers)
    if not workers and not settings.broker_url:
        click.echo("With no worker and no TILEWALK_BROKER_URL, jobs will stay queued.", err=True)
    if not quiet:
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        click.echo(
            f"Tilewalk is at {url} and keeps its jobs in {settings.store_url or settings.data_dir}"
        )
    server = Server(service)
    sys.setswitchinterval(0.001)  # so that a thread that compiles lets requests through
    gc.freeze()
    gc.enable()
    server.run([listener])
