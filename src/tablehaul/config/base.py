"""What all parts of the pipeline model share."""

import re
from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def as_time(value: object) -> timedelta | None:
    """From a form such as 10m, 2h or 3 days."""
    if isinstance(value, timedelta):
        return value if value >= timedelta(0) else None
    found = re.fullmatch(r"([0-9]{1,30}(?:\.[0-9]+)?) *([a-z]+)", str(value).strip())
    for unit in ("seconds", "minutes", "hours", "days", "weeks"):
        if found and unit.startswith(found[2].removesuffix("s") or "s") and found[2] != "ms":
            return timedelta(**{unit: min(float(found[1]), 10**8)})
    return None


def _refuse_template(text: str) -> str:
    """PostgreSQL's arrays and JSON have braces too."""
    if re.search(r"\{\{-?\s*[A-Za-z_]\w*([^\w{},][^{}]*)?\}\}|\{%-?\s*if\b", text):
        raise ValueError(
            "is no template, so its braces would be taken as they stand; use ${NAME} for an "
            "environment variable, or a `query`"
        )
    return text


NoTemplate = AfterValidator(_refuse_template)
Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(as_list)]
SomeNames = Annotated[list[Text], Field(min_length=1), BeforeValidator(as_list)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def over(self, defaults: Self) -> Self:
        """These settings, with `defaults` for what they leave out."""
        return defaults.model_copy(
            update={name: getattr(self, name) for name in self.model_fields_set}
        )
