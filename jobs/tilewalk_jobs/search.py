"""Finds jobs by the words that lists show of them, alike in every database and locale."""

import re
import unicodedata

from sqlalchemy import ColumnElement, SQLColumnExpression, func, or_, select
from sqlalchemy.orm import Session

from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.tables import Job, User

_SHORTEST_ID_PREFIX = 4  # a search for "star 26" must not find the ids that begin with 26
_UNNAMED = "job"  # one with no name is shown as "Job" and the start of its id


def _spellings(letter: str) -> str:
    cases = {letter, letter.lower(), letter.upper(), letter.upper().lower()}
    forms = cases | {unicodedata.normalize("NFD", case) for case in cases}
    return f"(?:{'|'.join(map(re.escape, sorted(forms)))})"


def _holds(column: SQLColumnExpression[str | None], word: str) -> ColumnElement[bool]:
    if word.isascii():
        return column.icontains(word, autoescape=True)
    # SQLite, and PostgreSQL in the C locale, know the cases of no other letters.
    return column.regexp_match("".join(map(_spellings, unicodedata.normalize("NFC", word))))


def matches(session: Session, caller: Caller, word: str) -> ColumnElement[bool]:
    ways = [_holds(Job.name, word), _holds(Job.group, word)]
    if len(word) >= _SHORTEST_ID_PREFIX:
        ways.append(Job.id.startswith(word.lower(), autoescape=True))
    if word.lower() == _UNNAMED:
        ways.append(func.trim(func.coalesce(Job.name, "")) == "")
    # Owners are looked up first, since the index that a search reads does not hold them.
    if caller.admin and (
        owners := session.scalars(select(User.name).where(_holds(User.name, word))).all()
    ):
        ways.append(Job.owner.in_(owners))
    return or_(*ways)
