"""The plain calls that the rest of the client builds on."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from evalbook.client.posts import Poster
from evalbook.client.transport import Request
from evalbook.client.waiting import Patient


class Calls(Poster):
    def get(self, path: str, **query: Any) -> Any:
        """Any GET route, by its path under /api/v1."""
        return self._call(Request("GET", path, query))

    def csv(self, path: str, **query: Any) -> str:
        """A whole table as CSV, by its path under /api/v1, such as "/runs" or "/leaderboard"."""
        self._warn_of_posts(query.get("dataset"), query.get("project"))
        query |= {"format": "csv", "project": query.get("project") or self.project}
        with self.transport.stream(Request("GET", path, query), self.timeout) as (_, blocks):
            return b"".join(blocks).decode()

    def _warn_of_posts(self, dataset: str | None, project: str | None = None) -> None:
        backlog = self._backlog()
        backlog.warn_of_posts(
            [dataset] if dataset else backlog.datasets_with_posts(), project or self.project
        )

    def _call(self, request: Request) -> Any:
        request.query = {**request.query, "project": request.query.get("project") or self.project}
        return Patient(self.transport, self.timeout).call(request)

    def _paged(self, path: str, key: str, page_size: int, most: int | None, **query: Any) -> Iterator[Any]:
        def everything() -> Iterator[Any]:
            cursor = None
            while True:
                page = self.get(path, limit=min(page_size, most or page_size), cursor=cursor, **query)
                yield from page[key]
                if not (cursor := page.get("next")):
                    return

        return islice(everything(), most)
