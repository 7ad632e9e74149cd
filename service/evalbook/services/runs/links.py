"""Listing the links of a project's runs, for an export."""

import re

from evalbook.domain.links import LinksPage
from evalbook.errors import Invalid
from evalbook.services.caller import Caller
from evalbook.store import links

_PAGE = 500


def list_links(caller: Caller, cursor: str | None = None) -> LinksPage:
    if not re.fullmatch("[0-9]{0,18}", cursor or ""):
        raise Invalid("invalid_cursor", "The cursor is not the `next` of a page of links. Start without it.")
    with caller.database.read() as connection:
        found = links.page(connection, caller.project, int(cursor or 0), _PAGE)
    return LinksPage(list(found.values()), str(max(found)) if len(found) == _PAGE else None)
