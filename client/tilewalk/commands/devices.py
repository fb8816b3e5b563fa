"""`tilewalk devices`: a server's devices, and taking one out of use."""

from urllib.parse import quote

import click

from tilewalk import display
from tilewalk.commands.common import connected, json_option, server_option

_COLUMNS = ("name", "kind", "state", "job", "version", "reason")


@click.command()
@click.argument("action", type=click.Choice(["drain", "enable"]), required=False)
@click.argument("name", required=False)
@server_option
@json_option
def devices(action: str | None, name: str | None, server: str, as_json: bool) -> None:
    """List the devices. For admins: `drain NAME` stops one taking work, until `enable NAME`."""
    if action and not name:
        raise click.UsageError(f"Name the device to {action}, as `tilewalk devices` lists it.")
    with connected(server, as_json) as connection:
        if name:
            found = [connection.json("POST", f"v1/devices/{quote(name, safe='')}/{action}")]
        else:
            found = connection.json("GET", "v1/devices")["devices"]
    if as_json:
        display.show_json({"devices": found})
    elif found:
        display.show_table(_COLUMNS, [[each[key] or "" for key in _COLUMNS] for each in found])
    else:
        display.say("No worker is running. Start one with `tilewalk worker`.")
