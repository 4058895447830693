"""Paging, and JSON responses whose values are formatted as `--json` formats them."""

from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import TypedDict

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from mfg_ops.services.listing_formats import format_json

DEFAULT_PAGE_SIZE = 1_000
MAX_PAGE_SIZE = 10_000
CURSOR_DESCRIPTION = "The `next_cursor` of the previous page."
RESPONSE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class ErrorBody(TypedDict):
    """The cause of a failed request."""

    detail: str


class Page[T](TypedDict):
    """One page of a listing. `next_cursor` is the `cursor` of the next page, or null on the last page."""

    items: list[T]
    next_cursor: str | None


class PageQuery(BaseModel):
    """The query parameters of every listing. An unknown one is rejected, because it may be a misspelled filter."""

    model_config = ConfigDict(extra="forbid")

    limit: int = Field(DEFAULT_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE, description="The maximum number of items.")
    cursor: str | None = Field(None, description=CURSOR_DESCRIPTION)


class OffsetQuery(PageQuery):
    """The query parameters of a listing whose cursor is the number of items to skip."""

    cursor: str | None = Field(None, pattern=r"^[0-9]{1,9}$", description=CURSOR_DESCRIPTION)

    @property
    def offset(self) -> int:
        """The index of the page's first item."""
        return int(self.cursor or 0)

    @property
    def fetch_count(self) -> int:
        """The number of items to fetch. The extra item shows whether there is a next page."""
        return self.limit + 1

    def select_items[T](self, all_items: Sequence[T]) -> Sequence[T]:
        """Return `fetch_count` of `all_items`, starting at `offset`."""
        return all_items[self.offset : self.offset + self.fetch_count]

    def create_response[T](self, fetched_items: Sequence[T], build_record: Callable[[T], object]) -> Response:
        """Respond with a page. `fetched_items` are up to `fetch_count` items that start at `offset`."""
        records = [build_record(item) for item in fetched_items[: self.limit]]
        next_cursor = str(self.offset + self.limit) if len(fetched_items) > self.limit else None
        return create_json_response(Page(items=records, next_cursor=next_cursor))


def create_json_response(
    body: object, status_code: int = HTTPStatus.OK, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(format_json(body), status_code, RESPONSE_HEADERS | dict(headers or {}), "application/json")
