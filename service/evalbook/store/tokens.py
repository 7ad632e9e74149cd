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


class InUse(NamedTuple):
    """Whether the store has ever had a token, and whether any project has metrics of its own."""

    tokens: bool
    own_metrics: bool


# These run before every request, so they are built once and bypass the ORM.
_OWN_METRICS_EXIST = select(MetricDefinition.name).exists()
_LIVE = select(Token.hash, Token.name, Token.role, Token.project, _OWN_METRICS_EXIST).where(
    Token.revoked_at.is_(None), or_(Token.expires_at.is_(None), Token.expires_at > bindparam("now"))
)
_BY_HASH = _LIVE.where(Token.hash == bindparam("hash"))
_BY_SESSION = _LIVE.join_from(Token, SignIn).where(
    SignIn.hash == bindparam("hash"), SignIn.expires_at > bindparam("now")
)
_IN_USE = select(select(Token.hash).exists(), _OWN_METRICS_EXIST)


def in_use(reader: Reader) -> InUse:
    return InUse(*reader.execute(_IN_USE).one())


def live(reader: Reader, hash: str, *, by_session: bool = False) -> Grant | None:
    row = reader.execute(_BY_SESSION if by_session else _BY_HASH, {"hash": hash, "now": now()}).first()
    return Grant(*row) if row else None


def every(session: Session) -> list[Token]:
    return list(session.scalars(select(Token).order_by(Token.created_at)))


def end_sign_in(session: Session, hash: str) -> None:
    """Those that have expired go with it."""
    session.execute(delete(SignIn).where(or_(SignIn.hash == hash, SignIn.expires_at < now())))
