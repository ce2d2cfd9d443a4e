"""What every route builds on: who may call it, and how it answers with a page."""

import hmac
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from egoveil.manifests.dataset import Dataset
from egoveil.portal.accounts import ROLES, Accounts, Role, User, digest
from egoveil.portal.index import Index

templates = Environment(
    loader=PackageLoader("egoveil.portal"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def moment(iso: str) -> str:
    return f"{iso[:10]} {iso[11:19]} UTC"


templates.filters |= {
    "duration": duration,
    "length": duration,
    "number": "{:,}".format,
    "moment": moment,
}


@dataclass(frozen=True)
class Link:
    """An entry of the top bar. A user's first one is where they land."""

    title: str
    path: str
    roles: tuple[Role, ...]


@dataclass(frozen=True)
class Section:
    """A part of the portal."""

    router: APIRouter
    links: tuple[Link, ...] = ()
    connect_src: tuple[str, ...] = ()  # other origins that its scripts may call
    streamed: tuple[str, ...] = ()  # path prefixes whose routes limit their bodies themselves
    running: Callable[[], AbstractContextManager[Any]] = nullcontext  # held while it serves


@dataclass(frozen=True)
class Portal:
    dataset: Dataset
    accounts: Accounts
    index: Index
    public_url: str | None = None  # where a TLS proxy offers it

    @property
    def cookie(self) -> str:
        # Cookies ignore ports, so two portals on one machine need two names.
        name = f"egoveil-{digest(self.dataset.root)[:8]}"
        return f"__Host-{name}" if self.public_url else name


async def portal_of(request: Request) -> Portal:
    portal: Portal = request.app.state.portal
    return portal


def csrf_token(session_token: str) -> str:
    return digest(f"csrf {session_token}")


@dataclass(frozen=True)
class Allow:
    """A route's dependency that gives the user, or refuses. A route without one is not served.

    With `bearer`, a request may carry a token in place of a session. Browsers never add such a
    header by themselves, so those requests need no CSRF check.
    """

    roles: tuple[Role, ...]
    bearer: Callable[[Portal, str], User | None] | None = None

    def __call__(self, request: Request) -> User:
        portal: Portal = request.app.state.portal
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if self.bearer and scheme.lower() == "bearer":
            user = self.bearer(portal, token)
            if user is None:
                raise HTTPException(401, "The token is wrong, revoked or expired. Get a new one.")
        else:
            user = session_user(portal, request)
        request.state.user = user
        if user.role not in self.roles:
            raise HTTPException(403, f"This is not open to {user.role}s.")
        return user


def session_user(portal: Portal, request: Request) -> User:
    token = request.cookies.get(portal.cookie, "")
    user = portal.accounts.session(token)
    if user is None:
        raise HTTPException(401, "You are signed out. Sign in again.")
    request.state.csrf = csrf_token(token)
    sent = request.headers.get("x-csrf-token", "").encode()
    safe = request.method in ("GET", "HEAD")
    if not safe and not hmac.compare_digest(sent, request.state.csrf.encode()):
        raise HTTPException(403, "This page is from an earlier sign-in. Reload it.")
    return user


async def public() -> None:
    """The dependency of a route that needs no account."""


REVIEWERS: tuple[Role, ...] = ("administrator", "reviewer")
ThePortal = Annotated[Portal, Depends(portal_of)]
Anyone = Annotated[User, Depends(Allow(ROLES))]
Reviewer = Annotated[User, Depends(Allow(REVIEWERS))]
Administrator = Annotated[User, Depends(Allow(("administrator",)))]


def links_for(request: Request, user: User) -> list[Link]:
    return [link for link in request.app.state.links if user.role in link.roles]


def page(request: Request, template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    user = getattr(request.state, "user", None)
    shared = {
        "user": user,
        "csrf": getattr(request.state, "csrf", ""),
        "links": links_for(request, user) if user else [],
        "path": request.url.path,
    }
    return HTMLResponse(templates.get_template(template).render(shared | values), status_code)
