"""Tokens with which `egoveil upload` sends for one site. They are kept beside the accounts."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from sqlite3 import Connection

from egoveil.errors import UsageError
from egoveil.portal.accounts import Accounts, digest

DAYS = range(1, 367)
USUAL_DAYS = 90
LONGEST_SITE = 100
SCHEMA = """CREATE TABLE IF NOT EXISTS upload_tokens (
    id TEXT PRIMARY KEY, hash TEXT UNIQUE NOT NULL, site TEXT NOT NULL, made_by TEXT,
    expires_s REAL NOT NULL)"""
LISTED = "SELECT id, site, made_by, expires_s FROM upload_tokens"


@dataclass(frozen=True)
class Token:
    id: str  # the token's own start, which is no secret
    site: str
    made_by: str | None  # an account, or None for the command line
    expires_s: float

    @property
    def expires_on(self) -> str:
        return datetime.fromtimestamp(self.expires_s, UTC).date().isoformat()

    @property
    def expired(self) -> bool:
        return self.expires_s <= time.time()


def checked_site(site: str) -> str:
    site = " ".join(site.split())
    if not 0 < len(site) <= LONGEST_SITE or not site.isprintable():
        raise UsageError(f"Name the site in 1 to {LONGEST_SITE} printable characters.")
    return site


@contextmanager
def table(accounts: Accounts) -> Iterator[Connection]:
    with accounts.transaction() as database:
        database.execute(SCHEMA)
        yield database


def add_token(
    accounts: Accounts, site: str, days: int = USUAL_DAYS, made_by: str | None = None
) -> str:
    """The token itself. Only its hash is kept."""
    if days not in DAYS:
        raise UsageError(f"A token lasts {DAYS[0]} to {DAYS[-1]} days.")
    token_id = secrets.token_hex(4)
    secret = f"{token_id}.{secrets.token_urlsafe(32)}"
    row = token_id, digest(secret), checked_site(site), made_by, time.time() + days * 24 * 3600
    with table(accounts) as database:
        database.execute("INSERT INTO upload_tokens VALUES (?, ?, ?, ?, ?)", row)
    return secret


def list_tokens(accounts: Accounts) -> list[Token]:
    with table(accounts) as database:
        return [Token(*row) for row in database.execute(f"{LISTED} ORDER BY site, expires_s")]


def revoke_token(accounts: Accounts, token_id: str) -> None:
    with table(accounts) as database:
        if not database.execute("DELETE FROM upload_tokens WHERE id = ?", (token_id,)).rowcount:
            raise UsageError(f"There is no token {token_id[:8]}. `egoveil tokens list` shows them.")


def valid_token(accounts: Accounts, secret: str) -> Token | None:
    """A token lasts no longer than its maker's own right to upload for the site."""
    with table(accounts) as database:
        row = database.execute(f"{LISTED} WHERE hash = ?", (digest(secret),)).fetchone()
    if row is None or (token := Token(*row)).expired:
        return None
    if token.made_by:
        maker = accounts.user(token.made_by)
        if maker.disabled or maker.role == "reviewer" or not maker.sees(token.site):
            return None
    return token
