"""The split that a dataset's name implies."""

import re

TRAIN = "train"

_USUAL = {
    **dict.fromkeys(("train", "training", "trn"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "tst"), "test"),
}
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def implied_by(dataset: str | None) -> str | None:
    """From the whole name or its last word: `houses/val` is validation, and `contest` is nothing."""
    words = re.findall(r"[^\W_]+", _CAMEL_HUMP.sub(" ", dataset or "").lower())
    if not words:
        return None
    return _USUAL.get("".join(words)) or _USUAL.get("".join(words[-2:])) or _USUAL.get(words[-1])


def spellings(split: str) -> list[str]:
    """The splits that a user means by this word: `val` also finds runs that are on `validation`."""
    usual = _USUAL.get(split.lower())
    return sorted({split, *(word for word, meaning in _USUAL.items() if meaning == usual)})
