"""The hash of a plain value. Idempotency keys and batches are stored with one, so it must not change."""

from datetime import datetime
from typing import Any

import msgspec
import orjson
from blake3 import blake3


def digest(value: Any) -> str:
    plain = msgspec.to_builtins(value, builtin_types=[datetime])
    return blake3(orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)).hexdigest(16)
