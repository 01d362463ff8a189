"""The place in S3 through which rows pass, and Redshift's login to it."""

from collections.abc import Callable
from dataclasses import replace

from tablehaul.config.references import escape
from tablehaul.config.urls import Address, Url
from tablehaul.connectors.redshift.session import STAGING_OPTIONS
from tablehaul.errors import ConfigError
from tablehaul.storage.base import within
from tablehaul.storage.objects import ObjectStorage


class Bucket:
    def __init__(self, address: Address) -> None:
        place = Url(escape(address.options["staging"]), origin="`staging`").resolve()
        if not (place.store or "").startswith("s3://"):
            raise ConfigError("`staging` should be s3://bucket/prefix")
        options = {
            name: value for name, value in address.options.items() if name in STAGING_OPTIONS
        }
        self.storage = ObjectStorage(replace(place, options={**place.options, **options}))
        self._prefix = place.database or ""
        self._role = address.options.get("iam_role")

    def path(self, *names: str) -> str:
        return within(self._prefix, *names)

    def login(self, literal: Callable[[str], str], *, is_shown: bool = False) -> str:
        """With no role, Redshift gets the keys with which the files are uploaded."""
        if self._role:
            return "IAM_ROLE " + ("default" if self._role == "default" else literal(self._role))
        if is_shown:
            return "ACCESS_KEY_ID '***' SECRET_ACCESS_KEY '***'"
        keys = self.storage.login()
        names = ("access_key_id", "secret_access_key", "session_token")
        return " ".join(f"{name.upper()} {literal(keys[name])}" for name in names if name in keys)
