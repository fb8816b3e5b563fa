"""Who a token belongs to, and what they may see."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, bindparam, select, true
from sqlalchemy.orm import Session

from tilewalk_jobs.database import Database
from tilewalk_jobs.errors import NotFound
from tilewalk_jobs.tables import NOBODY, Owned, Token, User

_TOKEN_OWNER = (
    select(User.name, User.admin, User.quotas)
    .join(Token)
    .where(Token.digest == bindparam("digest"))
)
_ANY_USER = select(User.name).limit(1)

Row = TypeVar("Row", bound=Owned)


@dataclass(frozen=True)
class Caller:
    name: str
    admin: bool
    quotas: dict[str, Any] = field(default_factory=dict)  # those that replace the defaults

    def sees(self, owner: str) -> bool:
        return self.admin or owner == self.name

    def visible(self, table: type[Owned]) -> ColumnElement[bool]:
        """The condition for a query's `where`."""
        return true() if self.admin else table.owner == self.name


ANYONE = Caller(NOBODY, admin=True)  # whoever calls a server that has no users


@cache
def _by_id(table: type[Owned]) -> Select[Any]:
    return select(table).where(table.id == bindparam("id"))


def find(session: Session, table: type[Row], row_id: str, caller: Caller = ANYONE) -> Row:
    """Raise `NotFound` unless the row exists and the caller may see it."""
    # Not every database can be asked about a NUL.
    row: Row | None = (
        session.scalar(_by_id(table), {"id": row_id}) if row_id.isprintable() else None
    )
    if row is None or not caller.sees(row.owner):
        raise NotFound(table.noun)
    return row


def digest_of(token: str) -> str:
    # A token has 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()


def token_owner(database: Database, token: str) -> Caller | None:
    rows = database.query(_TOKEN_OWNER, digest=digest_of(token))
    return Caller(**rows[0]._mapping) if rows else None


def has_users(database: Database) -> bool:
    return bool(database.query(_ANY_USER))


def is_user(session: Session, name: str) -> bool:
    return session.get(User, name) is not None


def first_admin(session: Session) -> str:
    query = select(User.name).where(User.admin).order_by(User.created_at).limit(1)
    return session.scalar(query) or NOBODY
