"""Access tokens, as admins see them."""

from dataclasses import dataclass
from typing import Literal

# Each role may do all that those before it may.
ROLES = ("read", "write", "admin")


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    role: str
    project: str | None
    status: Literal["active", "expired", "revoked"]
    created_at: int
    expires_at: int | None
    secret: str | None = None  # Known only at the moment of creation.
