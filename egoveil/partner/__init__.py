"""What runs on a site partner's machine: `check`, `write_template` and `upload`."""

from egoveil.partner.folder import Checked, check, write_template
from egoveil.partner.sending import Sent, upload

__all__ = ["Checked", "Sent", "check", "upload", "write_template"]
