"""The part of the API that follows models in production."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from evalbook.client.calls import Calls
from evalbook.client.monitor_results import Alerts, History, Post, Posts, Watch, Watches
from evalbook.client.options import Timeline, WatchSettings
from evalbook.client.transport import Request

if TYPE_CHECKING:
    from typing import Unpack  # Python 3.10 lacks it.

_PAGE = 100


class Monitor(Calls):
    """Histories, posts and watches."""

    def history(
        self, name: str | Sequence[str] | None = None, *, cursor: str | None = None, **query: Unpack[Timeline]
    ) -> History:
        """A point for each run, or with `every` for each calendar period. Without a `limit`, all of them."""
        self._warn_of_posts(query.get("dataset"), query.get("project"))
        history = History(self.get("/history", name=name, cursor=cursor, **query))
        while history.get("next") and not query.get("limit"):
            history.add_older(self.get("/history", name=name, cursor=history["next"], **query))
        return history

    def posts(self, dataset: str | None = None, *, limit: int | None = None) -> Posts:
        """The posts of actuals, or one dataset's, newest first."""
        return Posts(posts=list(self._paged("/actuals", "posts", _PAGE, limit, dataset=dataset)))

    def undo_actuals(self, post: str | Post) -> None:
        """Undoes a dataset's latest post, given by its id or as `actuals` returned it."""
        if not isinstance(post, str) and post.get("status", "stored") != "stored":
            raise ValueError(f"That post is not on the server: its status is {post['status']}.")
        for each in [post] if isinstance(post, str) else reversed(post.get("parts") or [post["id"]]):
            self._call(Request("DELETE", f"/actuals/{quote(each, safe='')}"))

    def watch(self, watch: str, **settings: Unpack[WatchSettings]) -> Watch:
        """Creates a watch, or replaces all its settings. Given no settings, it only reads the watch."""
        from evalbook.client.values import plain

        if not settings:
            return Watch(self.get(_watch_path(watch)))
        return Watch(self._call(Request.json("PUT", _watch_path(watch), plain(settings))))

    def watches(self) -> Watches:
        return Watches(self.get("/watches"))

    def delete_watch(self, watch: str) -> None:
        self._call(Request("DELETE", _watch_path(watch)))

    def alerts(self, watch: str | None = None, *, limit: int | None = None) -> Alerts:
        """Newest first."""
        return Alerts(alerts=list(self._paged("/alerts", "alerts", _PAGE, limit, watch=watch)))


def _watch_path(watch: str) -> str:
    return f"/watches/{quote(watch, safe='')}"
