"""Access tokens and browser sessions, both kept only as hashes."""

from typing import NamedTuple

from sqlalchemy import delete, or_, select, update

from evalbook.store.database import Link
from evalbook.store.models import Session, Token
from evalbook.store.statements import given, insert_row
from evalbook.times import now


class TokenRecord(NamedTuple):
    hash: str
    name: str
    role: str
    project: str | None
    created_at: int
    expires_at: int | None
    revoked_at: int | None


_RECORD = select(*(getattr(Token, name) for name in TokenRecord._fields))
_LIVE = _RECORD.where(
    Token.revoked_at.is_(None), or_(Token.expires_at.is_(None), Token.expires_at > given("now"))
)
_BY_HASH = _LIVE.where(Token.hash == given("hash"))
_BY_SESSION = _LIVE.join(Session).where(Session.hash == given("hash"), Session.expires_at > given("now"))
_ANY = select(Token.hash).limit(1)
_ALL = _RECORD.order_by(Token.created_at)
_ADD = insert_row(Token)
_SAVE = update(Token).where(Token.hash == given("key"))
_SAVE = _SAVE.values(expires_at=given("expires_at"), revoked_at=given("revoked_at"))
_ADD_SESSION = insert_row(Session)
_END_SESSIONS = delete(Session).where(or_(Session.hash == given("hash"), Session.expires_at < given("now")))


def any_ever(link: Link) -> bool:
    return link.first(_ANY) is not None


def live(link: Link, hash: str, *, by_session: bool = False) -> TokenRecord | None:
    row = link.first(_BY_SESSION if by_session else _BY_HASH, hash=hash, now=now())
    return TokenRecord(*row) if row else None


def every(link: Link) -> list[TokenRecord]:
    return [TokenRecord(*row) for row in link.rows(_ALL)]


def add(link: Link, token: TokenRecord) -> None:
    link.run(_ADD, **token._asdict())


def save(link: Link, token: TokenRecord) -> None:
    link.run(_SAVE, key=token.hash, expires_at=token.expires_at, revoked_at=token.revoked_at)


def add_session(link: Link, hash: str, token_hash: str, expires_at: int) -> None:
    end_session(link, hash)
    link.run(_ADD_SESSION, hash=hash, token_hash=token_hash, expires_at=expires_at)


def end_session(link: Link, hash: str) -> None:
    """Expired sessions go with it."""
    link.run(_END_SESSIONS, hash=hash, now=now())
