"""The portal's part in uploads."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fastapi import APIRouter

from egoveil.manifests.dataset import Dataset
from egoveil.manifests.uploads import UPLOADS
from egoveil.portal.uploads import api, pages
from egoveil.portal.uploads.background import in_background
from egoveil.portal.uploads.files import Receiver
from egoveil.portal.web import Link, Section
from egoveil.storage import Parts


@dataclass(frozen=True)
class Uploads(Section):
    desk: api.Desk = field(kw_only=True)


def section(dataset: Dataset, process: bool = False) -> Section:
    """With `process`, each batch is run as soon as it is whole."""
    dataset.try_out()
    desk = api.Desk(Receiver(dataset))
    bucket = urlsplit(Parts(dataset.url(UPLOADS), "any").address(0, 1, valid_s=1) or "")
    return Uploads(
        APIRouter(routes=[*api.router.routes, *pages.router.routes]),
        links=(Link("Uploads", "/uploads", api.SENDERS),),
        connect_src=(f"{bucket.scheme}://{bucket.netloc}",) if bucket.netloc else (),
        streamed=("/api/uploads/parts/", "/api/uploads/check"),
        running=lambda: in_background(dataset, desk.arrived, process),
        desk=desk,
    )
