"""The administrator's page: accounts, and how many people it takes to remove a mask."""

from dataclasses import replace
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from egoveil.errors import UsageError
from egoveil.manifests.policy import read_policy, set_policy
from egoveil.portal.accounts import Role
from egoveil.portal.web import Administrator, Link, Section, ThePortal, page

router = APIRouter()
section = Section(router, links=(Link("People", "/people", ("administrator",)),))


class Person(BaseModel):
    name: str
    role: Role
    sites: str = ""  # parted by commas
    all_sites: bool = False

    @property
    def site_list(self) -> list[str] | None:
        return None if self.all_sites or self.role == "administrator" else self.sites.split(",")


class Change(BaseModel):
    action: Literal["link", "disable", "enable"]


class Rule(BaseModel):
    one_reviewer: bool


def link_for(portal: ThePortal, name: str) -> dict[str, str]:
    return {"name": name, "path": f"/welcome/{portal.accounts.invite(name)}"}


@router.get("/people")
def people(request: Request, portal: ThePortal, _: Administrator) -> Response:
    users, policy = portal.accounts.users(), read_policy(portal.dataset)
    return page(request, "people.html", users=users, policy=policy)


@router.post("/api/people")
def add(portal: ThePortal, _: Administrator, person: Person) -> dict[str, str]:
    return link_for(portal, portal.accounts.add(person.name, person.role, person.site_list).name)


@router.post("/api/people/{name}")
def change(portal: ThePortal, me: Administrator, name: str, asked: Change) -> dict[str, str] | None:
    user = portal.accounts.user(name)
    if user.name == me.name:
        raise UsageError(
            "That would sign you out. Ask another administrator, or use `egoveil users`."
        )
    if asked.action == "link":
        return link_for(portal, user.name)
    portal.accounts.change(replace(user, disabled=asked.action == "disable"))
    return None


@router.post("/api/policy")
def set_rule(portal: ThePortal, me: Administrator, rule: Rule) -> None:
    set_policy(portal.dataset, rule.one_reviewer, me.name)
