"""Access tokens, as admins see them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from evalbook.domain.marks import InReply, Omitted, Timestamp

# Each role may do all that those before it may.
ROLES = ("read", "write", "admin")


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    role: str
    project: str | None
    status: Literal["active", "expired", "revoked"]
    created_at: Timestamp
    expires_at: Timestamp | None
    secret: Annotated[Omitted[str | None], InReply(name="token")] = None  # Known only when it is created.
