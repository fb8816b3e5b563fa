"""`tilewalk usage`: what you have used of a server, against your quotas."""

import click

from tilewalk import display
from tilewalk.commands.common import connected, json_option, server_option


def amount(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


@click.command()
@click.option("--user", help="Another user, for an admin.")
@server_option
@json_option
def usage(user: str | None, server: str, as_json: bool) -> None:
    """Show your device time, stored bytes and queued jobs, with their quotas."""
    with connected(server, as_json) as connection:
        used = connection.json("GET", "v1/usage", user=user)
    if as_json:
        display.show_json(used)
        return
    quotas, hours = used["quotas"], used["device_seconds"] / 3600
    rows = [
        [f"device hours in {used['days']} days", amount(hours), amount(quotas["device_hours"])],
        ["stored bytes", amount(used["stored_bytes"]), amount(quotas["stored_bytes"])],
        ["queued jobs", amount(used["queued_jobs"]), amount(quotas["queued_jobs"])],
        ["requests a second", "", amount(quotas["requests_per_second"])],
    ]
    display.show_table([used["user"] or "", "used", "quota"], rows, left=1)
