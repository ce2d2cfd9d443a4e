"""The portal as an ASGI application."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from egoveil.errors import EgoveilError, explain
from egoveil.manifests.dataset import Dataset
from egoveil.portal import people, review, signin, uploads
from egoveil.portal.accounts import SignInError, TooManyAttemptsError, open_accounts
from egoveil.portal.guard import Guard
from egoveil.portal.index import Index
from egoveil.portal.review.desk import Desk
from egoveil.portal.review.jobs import Jobs
from egoveil.portal.web import Allow, Portal, Section, page, public
from egoveil.transforms.review.decide import ConflictError, MissingError

STATUS_CODES: dict[type[Exception], int] = {
    TooManyAttemptsError: 429,
    SignInError: 401,
    MissingError: 404,
    ConflictError: 409,
    EgoveilError: 400,
    OSError: 503,
}
TITLES = {403: "Not open to you", 404: "Not found", 410: "No longer there"}

log = logging.getLogger(__name__)


def create_app(
    dataset: Dataset,
    public_url: str | None = None,
    more: Sequence[Section] = (),
    process: bool = False,
) -> FastAPI:
    """With `process`, uploads are run as they arrive. `more` may bring its own uploads section."""
    portal = Portal(dataset, open_accounts(dataset), Index(dataset), public_url)
    desk = Desk(Jobs(dataset, portal.index))
    if not any(isinstance(part, uploads.Uploads) for part in more):
        more = [uploads.section(dataset, process), *more]
    entrance = Section(signin.router, running=portal.index.refreshing)
    parts = [entrance, review.section(desk), *more, people.section]

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with ExitStack() as stack:
            for part in parts:
                stack.enter_context(part.running())
            yield

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.portal, app.state.desk, app.state.sections = portal, desk, parts
    app.state.links = [link for part in parts for link in part.links]
    for part in parts:
        for route in part.router.routes:
            if not (isinstance(route, APIRoute) and says_who_may_call(route)):
                raise TypeError(f"{route} depends on neither Allow nor public")
        app.include_router(part.router)
    app.mount("/static", StaticFiles(packages=[("egoveil.portal", "static")]))
    for kind in (HTTPException, RequestValidationError, *STATUS_CODES, Exception):
        app.add_exception_handler(kind, refuse)
    app.add_middleware(
        Guard,
        public_url=public_url,
        connect_src=[origin for part in parts for origin in part.connect_src],
        streamed=tuple(prefix for part in parts for prefix in part.streamed),
    )
    return app


def says_who_may_call(route: APIRoute) -> bool:
    waiting = [route.dependant]
    while waiting:
        dependant = waiting.pop()
        if isinstance(dependant.call, Allow) or dependant.call is public:
            return True
        waiting += dependant.dependencies
    return False


def refuse(request: Request, error: Exception) -> Response:
    """Scripts get {"error": words}, and people get a page."""
    headers = None
    if isinstance(error, HTTPException):
        status, words, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, words = 422, f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}."
    else:
        codes = (code for kind, code in STATUS_CODES.items() if isinstance(error, kind))
        status, words = next(codes, 500), explain(error)
        if status >= 500:
            log.error("%s %s: %s", request.method, request.url.path, words)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"error": words}, status, headers)
    if status == 401:
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
    title = TITLES.get(status, "Something went wrong" if status >= 500 else "That cannot be done")
    return page(request, "error.html", status, title=title, words=words)
