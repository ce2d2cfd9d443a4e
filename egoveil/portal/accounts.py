"""Named accounts, their sessions and their one-time links, in one SQLite file."""

import hashlib
import json
import os
import re
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from egoveil.errors import EgoveilError, UsageError
from egoveil.manifests import policy
from egoveil.manifests.base import content_key
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.facts import folded
from egoveil.storage import is_s3

Role = Literal["administrator", "reviewer", "partner"]
ROLES: tuple[Role, ...] = get_args(Role)

SESSION_S = 12 * 3600
IDLE_S = 2 * 3600
LINK_S = 3 * 24 * 3600
PASSWORD_LENGTHS = range(12, 257)
NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")
# Wrong passwords allowed in ATTEMPTS_S. The tightest limit needs both, so that a stranger cannot
# easily lock somebody out.
ATTEMPTS_S = 15 * 60
ATTEMPTS = {"name = :name AND address = :address": 5, "name = :name": 25, "address = :address": 50}

SCHEMA = """
CREATE TABLE IF NOT EXISTS users (
    name TEXT PRIMARY KEY, role TEXT NOT NULL, sites TEXT NOT NULL, password TEXT,
    disabled INTEGER NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS sessions (
    token TEXT PRIMARY KEY, name TEXT NOT NULL, started_s REAL NOT NULL, seen_s REAL NOT NULL);
CREATE TABLE IF NOT EXISTS links (token TEXT PRIMARY KEY, name TEXT NOT NULL, made_s REAL NOT NULL);
CREATE TABLE IF NOT EXISTS attempts (name TEXT NOT NULL, address TEXT NOT NULL, at_s REAL NOT NULL);
CREATE TABLE IF NOT EXISTS changes (
    at TEXT NOT NULL, by TEXT NOT NULL, name TEXT NOT NULL, what TEXT NOT NULL);
"""
COMMAND_LINE = "the command line"  # no account can have this name
FIRST = ""  # in place of a name, in the link that creates the first administrator

hasher = PasswordHasher()
hashing = threading.Semaphore(2)  # each hash takes 64 MB


class SignInError(EgoveilError):
    pass


class TooManyAttemptsError(SignInError):
    pass


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    sites: tuple[str, ...] | None  # None is every site, and recordings that name none
    disabled: bool = False
    has_password: bool = True

    def sees(self, site: str | None) -> bool:
        if self.sites is None:
            return True
        return site is not None and folded(site) in map(folded, self.sites)

    @property
    def rights(self) -> str:
        sites = "all sites" if self.sites is None else ", ".join(self.sites)
        return f"{self.role}, {sites}{'; disabled' if self.disabled else ''}"


def digest(token: str) -> str:
    """Tokens are stored as hashes, so a copy of the file signs nobody in."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def hash_password(password: str) -> str:
    if len(password) not in PASSWORD_LENGTHS:
        shortest, longest = PASSWORD_LENGTHS[0], PASSWORD_LENGTHS[-1]
        raise UsageError(f"A password needs {shortest} to {longest} characters.")
    with hashing:
        return hasher.hash(password)


def checked_user(name: str, role: Role, sites: Iterable[str] | None) -> User:
    name = name.strip().lower()
    if not NAME.fullmatch(name):
        raise UsageError(
            f"'{name[:70]}' cannot be an account's name. Use up to 64 letters (a to z), digits "
            "and . _ - @, and start with a letter or digit."
        )
    named = None if sites is None else tuple(sorted({site.strip() for site in sites} - {""}))
    if role == "administrator":
        if named:
            raise UsageError("An administrator sees every site. Name no site for one.")
        return User(name, role, None)
    if role == "partner" and not named:
        raise UsageError("A partner belongs to a site. Name at least one.")
    if named == ():
        raise UsageError("A reviewer needs sites. Name at least one, or give them all sites.")
    return User(name, role, named)


def user_of(row: sqlite3.Row) -> User:
    sites = json.loads(row["sites"])
    sites = None if sites is None else tuple(sites)
    return User(row["name"], row["role"], sites, bool(row["disabled"]), bool(row["password"]))


def note(database: sqlite3.Connection, by: str, name: str, what: str) -> None:
    database.execute("INSERT INTO changes VALUES (?, ?, ?, ?)", (policy.now(), by, name, what))


@dataclass(frozen=True)
class Accounts:
    """Accounts are disabled and never deleted, so a name in a record always means one person."""

    path: Path

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.row_factory = sqlite3.Row
            yield database

    def users(self) -> list[User]:
        with self.transaction() as database:
            return list(map(user_of, database.execute("SELECT * FROM users ORDER BY name")))

    def user(self, name: str) -> User:
        for user in self.users():
            if user.name == name.strip().lower():
                return user
        raise UsageError(f"There is no account named '{name}'. `egoveil users list` shows them.")

    def add(
        self,
        name: str,
        role: Role,
        sites: Iterable[str] | None,
        password: str | None = None,
        by: str = COMMAND_LINE,
    ) -> User:
        user = checked_user(name, role, sites)
        hashed = None if password is None else hash_password(password)
        with self.transaction() as database:
            self._insert(database, user, hashed, by)
        return self.user(user.name)

    def change(self, wanted: User, by: str = COMMAND_LINE) -> User:
        user = replace(
            checked_user(wanted.name, wanted.role, wanted.sites), disabled=wanted.disabled
        )
        with self.transaction() as database:
            database.execute(
                "UPDATE users SET role = ?, sites = ?, disabled = ? WHERE name = ?",
                (user.role, json.dumps(user.sites), user.disabled, user.name),
            )
            note(database, by, user.name, f"Changed to {user.rights}")
            if user.disabled:
                self._shut_out(database, user.name)
        return self.user(user.name)

    def invite(self, name: str, by: str = COMMAND_LINE) -> str:
        """The token of a link that sets the password. The old password and sessions end now."""
        user = self.user(name)
        if user.disabled:
            raise UsageError(f"{user.name} is disabled. Enable the account first.")
        with self.transaction() as database:
            note(database, by, user.name, "Made a password link")
        return self._link(user.name)

    def changes(self, count: int) -> list[sqlite3.Row]:
        """The newest first. Whoever makes accounts could be two people, so it leaves a trace."""
        with self.transaction() as database:
            latest = "SELECT * FROM changes ORDER BY rowid DESC LIMIT ?"
            return database.execute(latest, (count,)).fetchall()

    def first_link(self) -> str | None:
        """The token of a link that creates an administrator, unless there is one."""
        return None if self._has_administrator() else self._link(FIRST)

    def invited(self, token: str) -> str | None:
        """Whose link it is: FIRST, a name, or None if it is used or too old."""
        with self.transaction() as database:
            row = database.execute(
                "SELECT name FROM links WHERE token = ? AND made_s > ?",
                (digest(token), time.time() - LINK_S),
            ).fetchone()
        return None if not row or (row[0] == FIRST and self._has_administrator()) else row[0]

    def accept(self, token: str, name: str, password: str) -> str:
        """Use a link up, and return a session's token. `name` counts only in the first link."""
        spent = SignInError("This link has been used, or is too old. Ask for a new one.")
        invited = self.invited(token)
        if invited is None:
            raise spent
        first = checked_user(name, "administrator", None) if invited == FIRST else None
        hashed = hash_password(password)
        with self.transaction() as database:
            if not database.execute("DELETE FROM links WHERE token = ?", (digest(token),)).rowcount:
                raise spent
            if first:
                self._insert(database, first, hashed, first.name)
            else:
                database.execute("UPDATE users SET password = ? WHERE name = ?", (hashed, invited))
        return self.start_session(first.name if first else invited)

    def sign_in(self, name: str, password: str, address: str) -> str:
        """A new session's token."""
        who = {"name": name.strip().lower(), "address": address, "now": time.time()}
        with self.transaction() as database:
            database.execute("DELETE FROM attempts WHERE at_s < ?", (time.time() - ATTEMPTS_S,))
            for match, limit in ATTEMPTS.items():
                made = database.execute(f"SELECT count(*) FROM attempts WHERE {match}", who)
                if made.fetchone()[0] >= limit:
                    wait = f"Wait {ATTEMPTS_S // 60} minutes, then try again."
                    raise TooManyAttemptsError(f"Too many wrong passwords. {wait}")
            # Counted before it is checked, so that guesses sent together count too.
            database.execute("INSERT INTO attempts VALUES (:name, :address, :now)", who)
            row = database.execute(
                "SELECT password FROM users WHERE name = :name AND NOT disabled", who
            ).fetchone()
        try:
            with hashing:
                if not row or not row[0]:
                    hasher.hash(password)  # takes as long, so the time gives no name away
                    raise VerificationError
                hasher.verify(row[0], password)
        except VerificationError:
            raise SignInError("The name or the password is wrong.") from None
        with self.transaction() as database:
            database.execute("DELETE FROM attempts WHERE name = :name AND address = :address", who)
        return self.start_session(name.strip().lower())

    def start_session(self, name: str) -> str:
        token, now = secrets.token_urlsafe(32), time.time()
        with self.transaction() as database:
            database.execute("DELETE FROM sessions WHERE started_s < ?", (now - SESSION_S,))
            row = digest(token), name, now, now
            database.execute("INSERT INTO sessions VALUES (?, ?, ?, ?)", row)
        return token

    def session(self, token: str) -> User | None:
        now = time.time()
        with self.transaction() as database:
            row = database.execute(
                "SELECT * FROM sessions JOIN users USING (name) "
                "WHERE token = ? AND started_s > ? AND seen_s > ? AND NOT disabled",
                (digest(token), now - SESSION_S, now - IDLE_S),
            ).fetchone()
            if row and now - row["seen_s"] > 60:
                seen = now, row["token"]
                database.execute("UPDATE sessions SET seen_s = ? WHERE token = ?", seen)
        return user_of(row) if row else None

    def sign_out(self, token: str) -> None:
        with self.transaction() as database:
            database.execute("DELETE FROM sessions WHERE token = ?", (digest(token),))

    def _has_administrator(self) -> bool:
        return any(user.role == "administrator" and not user.disabled for user in self.users())

    def _link(self, name: str) -> str:
        token = secrets.token_urlsafe(32)
        with self.transaction() as database:
            self._shut_out(database, name)
            database.execute("UPDATE users SET password = NULL WHERE name = ?", (name,))
            row = digest(token), name, time.time()
            database.execute("INSERT INTO links VALUES (?, ?, ?)", row)
        return token

    @staticmethod
    def _shut_out(database: sqlite3.Connection, name: str) -> None:
        for table in ("sessions", "links", "attempts"):
            database.execute(f"DELETE FROM {table} WHERE name = ?", (name,))

    @staticmethod
    def _insert(database: sqlite3.Connection, user: User, hashed: str | None, by: str) -> None:
        try:
            row = user.name, user.role, json.dumps(user.sites), hashed
            database.execute("INSERT INTO users VALUES (?, ?, ?, ?, 0)", row)
        except sqlite3.IntegrityError:
            raise UsageError(f"The name {user.name} is taken. Choose another.") from None
        note(database, by, user.name, f"Added as {user.rights}")


def open_accounts(dataset: Dataset) -> Accounts:
    """SQLite needs a real file, so a dataset on S3 has its accounts in the home folder."""
    if chosen := os.environ.get("EGOVEIL_ACCOUNTS"):
        path = Path(chosen)
    elif is_s3(dataset.root):
        path = Path.home() / ".egoveil" / f"accounts-{content_key(dataset.root)}.sqlite"
    else:
        path = Path(dataset.url("portal/accounts.sqlite"))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    accounts = Accounts(path)
    try:
        with accounts.transaction() as database:
            database.executescript(SCHEMA)
    except sqlite3.DatabaseError as error:
        raise UsageError(
            f"{path} is not a file of accounts ({error}). Restore it, or move it away."
        ) from None
    return accounts
