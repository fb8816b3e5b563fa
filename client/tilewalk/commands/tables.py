"""Tables for the commands about users and devices. Rows are never wrapped, so `grep` works."""

import click


def amount(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def show_table(headings: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
