"""Refusals that are also the exceptions that emcee raises, which scripts may be catching."""

from tilewalk.errors import Refused, refusal


class BadValue(Refused, ValueError):
    pass


class BadNames(BadValue, AssertionError):
    pass


class BadUse(Refused, RuntimeError):
    pass


def invalid(message: str, kind: type[Refused] = BadValue) -> Refused:
    return kind(refusal(message).problems)
