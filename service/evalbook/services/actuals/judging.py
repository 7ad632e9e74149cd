"""Works out what a post would change, and refuses one that would change what it must not."""

from collections.abc import Iterable, Sequence

import numpy as np

from evalbook.domain.actuals import Counts
from evalbook.errors import Conflict, quoted
from evalbook.out_of_core.chunked import Floats
from evalbook.services.actuals import matching
from evalbook.services.actuals.matching import Match, Posted, is_float32, same
from evalbook.wording import counted


def judge(posted: Posted, matches: Sequence[Match], earlier: Iterable[Posted], *, as_float32: bool) -> Counts:
    """Counts the post's rows, and fills in `posted.previous`."""
    if problem := matching.ambiguity(posted, matches):
        raise problem
    size = len(posted.ids)
    held, holder = np.full(size, np.nan), np.full(size, -1)
    matched, added, changed = (np.zeros(size, dtype=bool) for _ in range(3))
    # Runs in full precision come first, so that theirs are the values that are remembered.
    for number, match in sorted(enumerate(matches), key=lambda each: is_float32(each[1].columns)):
        values = match.columns.floats(match.run.roles.actual)[match.rows]
        pending = np.isnan(values)
        matched[match.posted] = True
        added[match.posted[pending]] = True
        rows, values = match.posted[~pending], values[~pending]
        single = is_float32(match.columns)
        new = holder[rows] < 0
        held[rows[new]], holder[rows[new]] = values[new], number
        disagreeing = np.flatnonzero(~same(held[rows], values, as_float32=single))
        if len(disagreeing):
            row = int(rows[disagreeing[0]])
            what = f"with the actuals {held[row]} and {values[disagreeing[0]]}"
            fix = "Narrow the post with `split` or `on`, or move one of the runs to another dataset."
            raise matching.ambiguous(posted, row, matches[holder[row]].run, match.run, what, fix)
        differing = rows[~same(values, posted.values[rows], as_float32=single or as_float32)]
        changed[differing] = True
    previous = np.where(changed, held, np.nan)
    before = _posted_before(posted, earlier)
    outdated = ~changed & ~np.isnan(before) & ~same(before, posted.values, as_float32=as_float32)
    previous[outdated] = before[outdated]
    changed |= outdated
    if changed.any() and not posted.post.correct:
        row = int(changed.argmax())
        where = "an earlier post" if outdated[row] else quoted(matches[holder[row]].run.reference)
        raise Conflict(
            "actual_conflict",
            f"The post would change {counted(int(changed.sum()), 'stored actual')}: the"
            f" {posted.describe(row)} has {previous[row]} in {where}, and {posted.values[row]} here. Nothing"
            " was stored. If the new values are right, post them with `correct=true`.",
        )
    posted.previous = previous
    return Counts(
        added=int((added & ~changed).sum()),
        changed=int(changed.sum()),
        unchanged=int((matched & ~added & ~changed).sum()),
        unmatched=int((~matched & ~changed).sum()),
    )


def _posted_before(posted: Posted, earlier: Iterable[Posted]) -> Floats:
    values = np.full(len(posted.ids), np.nan)
    for other in earlier:
        theirs, ours = posted.lookup.find(other.ids)
        values[ours] = other.values[theirs]
    return values
