"""What the operator does with users."""

import re
import secrets
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from tilewalk_jobs.accounts import digest_of, first_admin
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.quotas import Quotas, Usage, usage_of, with_defaults
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.tables import NOBODY, DeviceDay, Ledger, Share, Token, User, owned_tables

_NAME = re.compile(r"\w[\w.@-]{0,63}")


@dataclass(frozen=True)
class Account:
    name: str
    admin: bool
    tokens: int
    usage: Usage


def _user(session: Session, name: str) -> User:
    if _NAME.fullmatch(name) and (user := session.get(User, name)):
        return user
    raise SetupError(f"There is no user {name!r}. `tilewalk users list` shows those there are.")


def _new_token(session: Session, name: str) -> str:
    token = f"tw_{secrets.token_urlsafe(32)}"
    session.add(Token(digest=digest_of(token), user=name, created_at=now(session)))
    return token


class Accounts:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self.database_name = database.url.database

    def add(self, name: str, admin: bool) -> str:
        """Return the new user's token."""
        if not _NAME.fullmatch(name):
            raise SetupError(
                "A name starts with a letter or digit, and has up to 64 of those and `_ . @ -`."
            )
        with self._database.writing() as session:
            if session.get(User, name):
                raise SetupError(f"{name} exists. `tilewalk users token {name}` makes a new token.")
            if admin and first_admin(session) == NOBODY:
                inherited: list[Any] = [*owned_tables(), Ledger, DeviceDay, Share]
                for table in inherited:
                    session.execute(update(table).where(table.owner == NOBODY).values(owner=name))
            session.add(User(name=name, admin=admin, created_at=now(session), quotas={}))
            session.flush()
            return _new_token(session, name)

    def new_token(self, name: str) -> str:
        with self._database.writing() as session:
            return _new_token(session, _user(session, name).name)

    def revoke(self, name: str) -> None:
        with self._database.writing() as session:
            session.execute(delete(Token).where(Token.user == _user(session, name).name))

    def set_quotas(self, name: str, changes: dict[str, float | None], reset: bool) -> Quotas:
        """A quota of None is no limit. `reset` first goes back to the defaults."""
        with self._database.writing() as session:
            user = _user(session, name)
            user.quotas = ({} if reset else user.quotas) | changes
            return with_defaults(self._settings, user.quotas)

    def describe(self) -> list[Account]:
        tokens = select(func.count()).where(Token.user == User.name).scalar_subquery()
        with self._database.reading() as session:
            rows = session.execute(select(User, tokens).order_by(User.name))
            return [
                Account(user.name, user.admin, count, usage_of(session, self._settings, user.name))
                for user, count in rows
            ]
