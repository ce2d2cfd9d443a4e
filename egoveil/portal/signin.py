"""Signing in and out, and one-time links."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from egoveil.portal.web import Anyone, Portal, ThePortal, links_for, page, public

router = APIRouter()


class Credentials(BaseModel):
    name: Annotated[str, Field(max_length=200)] = ""
    password: Annotated[str, Field(max_length=1000)]


def keep_session(portal: Portal, response: Response, token: str) -> None:
    secure = portal.public_url is not None
    response.set_cookie(portal.cookie, token, httponly=True, secure=secure, samesite="lax")


@router.get("/")
def home(request: Request, user: Anyone) -> Response:
    if links := links_for(request, user):
        return RedirectResponse(links[0].path, 303)
    raise HTTPException(404, f"This portal has no pages for {user.role}s.")


@router.get("/sign-in", dependencies=[Depends(public)])
def sign_in_page(request: Request) -> Response:
    return page(request, "sign_in.html")


@router.post("/api/sign-in", dependencies=[Depends(public)])
def sign_in(request: Request, response: Response, portal: ThePortal, given: Credentials) -> None:
    address = request.client.host if request.client else ""
    keep_session(portal, response, portal.accounts.sign_in(given.name, given.password, address))


@router.post("/api/sign-out")
def sign_out(request: Request, response: Response, portal: ThePortal, _: Anyone) -> None:
    portal.accounts.sign_out(request.cookies[portal.cookie])
    response.delete_cookie(portal.cookie, secure=portal.public_url is not None)


@router.get("/welcome/{token}", dependencies=[Depends(public)])
def welcome_page(request: Request, portal: ThePortal, token: str) -> Response:
    name = portal.accounts.invited(token)
    if name is None:
        raise HTTPException(410, "This link has been used, or is too old. Ask for a new one.")
    return page(request, "welcome.html", name=name, token=token)


@router.post("/api/welcome/{token}", dependencies=[Depends(public)])
def welcome(response: Response, portal: ThePortal, token: str, given: Credentials) -> None:
    keep_session(portal, response, portal.accounts.accept(token, given.name, given.password))
