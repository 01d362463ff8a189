"""How an HTTP source is asked."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SecretStr

from tablehaul.config.base import NoTemplate, Settings, Text
from tablehaul.config.secrets import names_a_login


def _as_values(value: object) -> object:
    return (
        value
        if isinstance(value, list)
        else [str(value).lower() if isinstance(value, bool) else value]
    )


class HttpSettings(Settings):
    token: SecretStr | None = None
    """A bearer token."""
    user: Text | None = None
    """For basic login."""
    password: SecretStr | None = None
    """For basic login."""
    headers: dict[str, SecretStr] = {}
    """Any headers."""
    params: dict[str, Annotated[list[Annotated[str, NoTemplate]], BeforeValidator(_as_values)]] = {}
    """Query parameters, with a list to repeat one."""
    paging: Literal["none", "offset", "page", "token", "link"] = "none"
    """How [further pages](apis.md) are found."""
    page_param: Text | None = None
    """The parameter for an offset, a page's number or a token."""
    next: Text | None = None
    """Where a page has the next token or link, such as `/meta/next`."""
    total: Text | None = None
    """Where a page has the number of all records, or the header that has it."""
    overlap: bool = True
    """With offsets, each page is asked to repeat the last record of the one before."""
    recheck: bool = True
    """Where numbered pages do not overlap, each is asked for again after the next. `false` also
    ends the [other checks](apis.md) that rest on a guess."""
    cursor_param: Text | None = None
    """The parameter that asks for records from a cursor value up."""
    cursor_value: Annotated[Text, NoTemplate] = "{cursor}"
    """Text around that value."""
    cursor_format: Text | None = None
    """A `strftime` pattern, `%s` or `%Q`, in place of ISO 8601."""
    start: Text | None = None
    """The cursor value for a first run."""
    timeout: float = Field(default=120, gt=0)
    """Seconds of silence to put up with."""

    @property
    def question(self) -> tuple[object, ...]:
        """All that may choose other records, but for the login."""
        params = {name: values for name, values in self.params.items() if not names_a_login(name)}
        headers = {
            name: value.get_secret_value()
            for name, value in self.headers.items()
            if not names_a_login(name)
        }
        cursor = self.cursor_param and (self.cursor_param, self.cursor_value, self.cursor_format)
        pages = self.paging != "none" and (self.paging, self.page_param, self.next, self.total)
        return params, self.start, *filter(None, (headers, cursor, pages))
