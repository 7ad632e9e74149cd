"""Access tokens and browser sessions, both kept only as hashes."""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, or_, select
from sqlalchemy.orm import Session

from evalbook.store.database import Reader
from evalbook.store.models import MetricDefinition, SignIn, Token
from evalbook.times import now


class Grant(NamedTuple):
    """What a live token allows."""

    hash: str
    name: str
    role: str
    project: str | None
    own_metrics_exist: bool  # In any project. Learning it here spares most requests a statement.


# These run before every request, so they are built once and bypass the ORM.
_OWN_METRICS_EXIST = select(MetricDefinition.name).exists()
_LIVE = select(Token.hash, Token.name, Token.role, Token.project, _OWN_METRICS_EXIST).where(
    Token.revoked_at.is_(None), or_(Token.expires_at.is_(None), Token.expires_at > bindparam("now"))
)
_BY_HASH = _LIVE.where(Token.hash == bindparam("hash"))
_BY_SESSION = _LIVE.join_from(Token, SignIn).where(
    SignIn.hash == bindparam("hash"), SignIn.expires_at > bindparam("now")
)
_ANY = select(Token.hash).limit(1)


def any_ever(reader: Reader) -> bool:
    return reader.scalar(_ANY) is not None


def live(reader: Reader, hash: str, *, by_session: bool = False) -> Grant | None:
    row = reader.execute(_BY_SESSION if by_session else _BY_HASH, {"hash": hash, "now": now()}).first()
    return Grant(*row) if row else None


def every(session: Session) -> list[Token]:
    return list(session.scalars(select(Token).order_by(Token.created_at)))


def end_sign_in(session: Session, hash: str) -> None:
    """Those that have expired go with it."""
    session.execute(delete(SignIn).where(or_(SignIn.hash == hash, SignIn.expires_at < now())))
