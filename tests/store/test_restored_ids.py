"""The id that an imported run or post gets."""

from types import SimpleNamespace

import pytest

from evalbook.domain.digests import digest
from evalbook.services.references import restored_id

DERIVED = digest(["old", "ours"])


@pytest.mark.parametrize(
    ("confined", "holders", "chosen"),
    [
        (False, {}, "old"),
        (False, {"old": "theirs"}, DERIVED),
        (False, {DERIVED: "ours"}, DERIVED),
        (False, {"old": "theirs", DERIVED: "theirs"}, None),
        (True, {}, DERIVED),
        (True, {"old": "theirs"}, DERIVED),
        (True, {"old": "ours"}, "old"),
    ],
)
def test_an_id_is_kept_if_it_is_free_and_the_caller_may_know_that(confined, holders, chosen):
    assert restored_id(SimpleNamespace(confined=confined), "old", "ours", holders.get) == chosen
