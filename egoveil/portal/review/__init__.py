"""The portal's part in review."""

from fastapi import APIRouter

from egoveil.portal.review import api, media, pages
from egoveil.portal.review.desk import Desk
from egoveil.portal.web import REVIEWERS, Link, Section


def section(desk: Desk) -> Section:
    return Section(
        APIRouter(routes=[*pages.router.routes, *api.router.routes, *media.router.routes]),
        links=(Link("Review", "/review", REVIEWERS), Link("Audit", "/audit", REVIEWERS)),
        running=desk.jobs.running,
    )
