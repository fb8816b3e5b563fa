"""`tilewalk users`: accounts, changed in the server's database and so needing no token."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilewalk.commands.common import json_option
from tilewalk.commands.hosting import data_dir_option, reporting_set_up
from tilewalk.commands.usage import amount
from tilewalk.display import show_json, show_table

if TYPE_CHECKING:
    from tilewalk_jobs.users import Accounts

_NO_LIMIT = math.inf


@contextmanager
def _accounts(data_dir: Path | None, may_create: bool = False) -> Iterator["Accounts"]:
    from tilewalk_jobs.database import Database, require_database
    from tilewalk_jobs.settings import load_settings
    from tilewalk_jobs.users import Accounts

    with reporting_set_up():
        settings = load_settings(data_dir)
        if not may_create:
            require_database(settings)
        yield Accounts(settings, Database(settings, upgrade=False))


class _Quota(click.ParamType):  # type: ignore[type-arg]
    name = "amount"

    def __init__(self, field: str) -> None:
        self._field = field

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from tilewalk_jobs.settings import parse_quota

        try:
            return _NO_LIMIT if value == "none" else parse_quota(self._field, value)
        except ValueError as error:
            self.fail(f"{error}. Give `none` for no limit.", param, ctx)


@click.group()
def users() -> None:
    """Manage accounts. Run this with the server's settings; it takes effect at once."""


@users.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="Sees every job, drains devices and reads /metrics.")
@data_dir_option
def add(name: str, admin: bool, data_dir: Path | None) -> None:
    """Add a user, and print their token. It cannot be shown again."""
    with _accounts(data_dir, may_create=True) as accounts:
        click.echo(accounts.add(name, admin))
        # With other settings than the server's, the server would stay open to anyone.
        click.echo(f"{name} is now a user in {accounts.database_name}.", err=True)


@users.command()
@click.argument("name")
@data_dir_option
def token(name: str, data_dir: Path | None) -> None:
    """Print a new token for a user. Their other tokens go on working."""
    with _accounts(data_dir) as accounts:
        click.echo(accounts.new_token(name))


@users.command()
@click.argument("name")
@data_dir_option
def revoke(name: str, data_dir: Path | None) -> None:
    """End all of a user's tokens. Their jobs are kept."""
    with _accounts(data_dir) as accounts:
        accounts.revoke(name)
        click.echo(f"{name} has no tokens now.", err=True)


@users.command("list")
@json_option
@data_dir_option
def list_users(as_json: bool, data_dir: Path | None) -> None:
    """List the users, with what each has used."""
    with _accounts(data_dir) as accounts:
        found = accounts.describe()
    if as_json:
        show_json({"users": [asdict(account) for account in found]})
        return
    rows = [
        [
            each.name,
            "admin" if each.admin else "user",
            *map(amount, (each.tokens, each.usage.queued_jobs, each.usage.stored_bytes)),
            amount(each.usage.device_seconds / 3600),
        ]
        for each in found
    ]
    show_table(["name", "role", "tokens", "queued jobs", "stored bytes", "device hours"], rows, 2)


@users.command()
@click.argument("name")
@click.option("--queued-jobs", type=_Quota("queued_jobs"), help="Jobs queued or running.")
@click.option("--stored-bytes", type=_Quota("stored_bytes"), help="Such as 500MB or 2GiB.")
@click.option("--device-hours", type=_Quota("device_hours"), help="In TILEWALK_QUOTA_DAYS.")
@click.option("--requests-per-second", type=_Quota("requests_per_second"), help="The rate limit.")
@click.option("--reset", is_flag=True, help="Go back to the server's defaults.")
@data_dir_option
def quota(name: str, reset: bool, data_dir: Path | None, **given: float | None) -> None:
    """Show a user's quotas, or set them. `none` is no limit."""
    changes = {k: None if v == _NO_LIMIT else v for k, v in given.items() if v is not None}
    with _accounts(data_dir) as accounts:
        quotas = asdict(accounts.set_quotas(name, changes, reset))
    show_table(["quota", "limit"], [[k.replace("_", " "), amount(v)] for k, v in quotas.items()])
