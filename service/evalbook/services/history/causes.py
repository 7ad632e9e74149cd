"""Why is a metric worse after some point than before it?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from evalbook import wording
from evalbook.domain.history import Explanation, Shift
from evalbook.errors import Invalid, TooLarge
from evalbook.expressions.literals import write_field, write_value
from evalbook.formats.kinds import MOMENTS
from evalbook.metrics import terms
from evalbook.metrics.partition import Partition
from evalbook.metrics.registry import Metric
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Floats, Subset, narrowed, sampled
from evalbook.out_of_core.groupings import Grouping
from evalbook.pair_queries import row_times
from evalbook.pair_queries.columns import CLOCK, Columns
from evalbook.pair_queries.selection import matching
from evalbook.services.compare.segments import Searchable, searchable
from evalbook.services.inspect.scores import ScoredSet, finite
from evalbook.statistics import decomposition
from evalbook.statistics.decomposition import LEAST_EXCESS, MOST, Mask, Part, Rows

Item = TypeVar("Item")

UNREAD = Explanation(text="The rows before and after cannot be compared, so the cause is not known.")
_UNEXPLAINED = Explanation(text="No bias, segment or change in the data was found to explain it.")
_MOST_ROWS = 400_000
_MOST_FEATURES = 20
_MOST_SHIFTS = 3
_MOST_DAYS = 100  # Beyond this, neighbouring days count as one.
_MOST_RANGED = 32  # Up to this many ordered bins, as the hours are, any run of them may be a segment.
_DAY = 86_400 * 10**6
_SQUARES = (terms.squared_error, terms.scaled_squared_error, terms.squared_log_error)


def windows(
    before: Sequence[Item], after: Sequence[Item], *, daily: bool
) -> tuple[Sequence[Item], Sequence[Item]]:
    """The latest points of each side. Days come in whole weeks, so that an answer lasts for a week."""
    if not daily:
        return before[-8:], after[-4:]
    return before[-(min(len(before) // 7, 4) * 7) :], after[: len(after) // 7 * 7 or None][-28:]


def are_daily(moments: Sequence[int]) -> bool:
    """Whether runs that were evaluated at these times come about once a day."""
    return len(moments) > 1 and round(np.median(np.diff(moments)) / _DAY) == 1


def thinned(items: Sequence[Item], sizes: Sequence[int], most: int = _MOST_ROWS) -> list[Item]:
    """Evenly spread items that have about as many rows as are looked at."""
    count = max(1, min(len(items), len(items) * most // max(sum(sizes), 1)))
    return [items[place] for place in np.linspace(len(items) - 1, 0, count).astype(int)[::-1]]


@np.errstate(all="ignore")
def find(
    scored: ScoredSet, runs: Sequence[Columns], metric: Metric, chosen: Array, is_after: Array
) -> Explanation:
    """Among the `chosen` rows of these runs, the first cause that accounts for most of the change."""
    moments = _moments(runs)
    among = narrowed(scored.selection.rows, chosen)
    if moments is not None:
        among = _on_same_weekdays(among, moments, is_after)
    sides = _Sides(scored, metric, among, is_after)
    if len(set(sides.partition.owner)) < 2:
        return UNREAD
    found = row_times.find(runs[-1])
    return sides.explain(moments, found[0] if found else None)


def _moments(runs: Sequence[Columns]) -> Array | None:
    """Each row's time in microseconds, or NaN. None if some run has no times."""
    found = [*filter(None, map(row_times.find, runs))]
    if len(found) < len(runs):
        return None
    return chunked.joined(
        [chunked.mapped(lambda own: own.dt.epoch("us").cast(pl.Float64).to_numpy(), at) for _, at in found]
    )


def _on_same_weekdays(among: Subset, moments: Array, is_after: Array) -> Subset:
    """A few days are held against the same days of earlier weeks."""
    seen: list[set[float]] = [set(), set()]
    for rows in chunked.chunk_slices(len(moments)):
        days, late = moments[rows] // _DAY, is_after[rows]
        for side, own in enumerate(seen):
            own.update(np.unique(days[among.mask[rows] & (late == side) & np.isfinite(days)]).tolist())
    shared = {day % 7 for day in seen[0]} & {day % 7 for day in seen[1]}
    are_daily = any(day + 1 in seen[0] for day in seen[0])
    if not shared or not are_daily:
        return among
    return narrowed(among, chunked.mapped(lambda own: np.isin(own // _DAY % 7, [*shared]), moments))


class _Segment(NamedTuple):
    """A segment that stands out, and which of the sampled rows it holds."""

    where: str
    share: float
    inside: Mask


class _Sides:
    """The rows before and after a change, of which a sample is searched."""

    def __init__(self, scored: ScoredSet, metric: Metric, among: Subset, is_after: Array) -> None:
        self._scored, self._metric, self._among, self._is_after = scored, metric, among, is_after
        self._source = scored.selection.source
        self.partition = self._halves(sampled(among, self._source.n, _MOST_ROWS))

    def _halves(self, rows: Subset | None) -> Partition:
        halves = Grouping(chunked.mapped(lambda own: own.view(np.uint8), self._is_after), 2)
        return self._scored.selection.partition(self._scored.weight, halves, rows)

    def explain(self, times: Array | None, time_name: str | None) -> Explanation:
        from scipy.special import ndtri

        metric, partition = self._metric, self.partition
        scorer = self._scored.scorer(partition)
        if scorer.lacks(metric):
            return UNREAD

        def values(term: terms.Term) -> Floats:
            return partition.gather(lambda span: scorer.block(span)(term))

        moments = None if times is None else partition.gather(lambda span: span.take(times))
        term = _loss(metric)
        rows = self._rows(values(term), moments)
        if not 0 < rows.change(rows.losses) < np.inf:
            return _UNEXPLAINED
        columns = [(each, _members(each)) for each in self._columns(time_name)]
        least_z = -ndtri(0.05 / max(1, sum(len(members) for _, members in columns)))
        parts = [
            decomposition.Column(rows, each.feature.codes, members, has_names=_has_names(each))
            for each, members in columns
        ]
        named = [each for each, _ in columns]
        if shifts := self._shifts(rows, _ranked(named, [each.mix(least_z) for each in parts]), is_mix=True):
            text = " ".join(wording.mix(**vars(each)) for each in shifts)
            return Explanation("mix", text, shifts)
        segments = _ranked(named, [each.within(least_z) for each in parts])
        errors, power = values(terms.error), 2 if term in _SQUARES else 1
        inside = segments[0].inside if segments else None
        if (term is terms.error and not segments) or (
            _goes_by_errors(rows, errors, term)
            and decomposition.is_bias(rows, errors, values(terms.predicted), power, inside)
        ):
            return Explanation("bias", wording.bias(*rows.means(errors)))
        if shifts := self._shifts(rows, segments, is_mix=False):
            text = " ".join(wording.shift(metric.label, **vars(each)) for each in shifts)
            return Explanation("segment", text, shifts)
        if metric.unit != "none" and metric.better == "lower":  # Others allow for the size of the data.
            naive = np.array(decomposition.naive_errors(rows, values(terms.actual), moments, power))
            own = np.array(rows.means(rows.losses))
            if naive.all() and np.diff(np.log(naive)) > (1 + MOST) / 2 * np.diff(np.log(own)):
                return Explanation("harder_data", wording.harder_data(*naive ** (1 / power)))
        return _UNEXPLAINED

    def _rows(self, losses: Floats, moments: Floats | None) -> Rows:
        partition, metric = self.partition, self._metric
        after = partition.gather(lambda span: span.take(self._is_after)).astype(bool)
        weights = partition.gather(partition.shares)
        weights = weights / np.where(after, weights[after].sum(), weights[~after].sum())
        days = np.zeros(len(after), np.intp)
        if moments is not None:
            dates, days = np.unique(moments // _DAY, return_inverse=True)
            days = days * min(len(dates), _MOST_DAYS) // len(dates)
        rows = Rows(after, weights, losses, days)
        # For these metrics, the mean of the term may have got worse by falling.
        if (metric.own or metric.better.startswith("nearer")) and rows.change(losses) < 0:
            return replace(rows, losses=-losses)
        return rows

    def _columns(self, time_name: str | None) -> Iterator[Searchable]:
        source, roles = self._source, self._source.roles
        barred = {"actual", *roles.scored, *roles.scales, roles.time, time_name}
        barred.update(roles.id if len(roles.id) == 1 else ())
        names = [name for name, kind in source.kinds.items() if name not in barred and kind not in MOMENTS]
        names = names[:_MOST_FEATURES]
        if time_name and source.kinds.get(time_name) in MOMENTS:
            names += [f"{time_name}.{part}" for part in CLOCK]
        numbers = self.partition.gather(lambda span: span.row_numbers()).astype(np.intp)
        for name in names:
            if found := searchable(chunked.take(source.field(name), numbers), Partition(len(numbers))):
                yield found

    def _shifts(self, rows: Rows, segments: Sequence[_Segment], *, is_mix: bool) -> list[Shift]:
        """With the metric's own values, on all their rows. One that repeats an earlier one is left out."""
        metric, shifts, left = self._metric, list[Shift](), np.ones(len(rows.after), dtype=bool)
        for where, share, inside in segments:
            own = inside & left
            adds = rows.means(own.astype(float))[1] * rows.change(rows.losses, own) / rows.change(rows.losses)
            if len(shifts) == _MOST_SHIFTS or (shifts and (is_mix or not adds > LEAST_EXCESS)):
                continue
            try:
                selected = matching(self._source, where)
            except (Invalid, TooLarge):  # Its values are too many or too long for a filter.
                continue
            halves = self._halves(narrowed(self._among, selected.mask) if selected else self._among)
            scorer = self._scored.scorer(halves)
            before, after = scorer.score([metric])[metric.name].values
            levels = scorer.pairs.levels
            if is_mix or metric.loss(after, levels) > metric.loss(before, levels):
                n = int(halves.slice_sums(halves.lengths.astype(np.float64))[1])
                shares = rows.means(inside.astype(float))
                shifts.append(Shift(where, n, finite(before), finite(after), float(share), *shares))
                left &= ~inside
        return shifts


def _loss(metric: Metric) -> terms.Term:
    """What the metric is the mean of. Where it is no mean of one loss, the nearest that is."""
    own = [term for term in metric.terms if term not in terms.OF_TEST_SET]
    if len(own) == 1 and not metric.percentiles and not isinstance(own[0], terms.Covariance):
        return own[0]
    return terms.abs_error if metric.own else terms.squared_error


def _goes_by_errors(rows: Rows, errors: Floats, term: terms.Term) -> bool:
    """Intervals can get worse around predictions that are as good as ever, and no bias is then to blame."""
    before, after = rows.means(np.abs(errors))
    return term in (terms.abs_error, *_SQUARES) or after > 1.05 * before


def _has_names(column: Searchable) -> bool:
    return not column.levels.values.dtype.is_numeric()


def _members(column: Searchable) -> Floats:
    bins, count = column.feature, len(column.levels.values)
    if not _has_names(column) and count <= _MOST_RANGED:
        ranges = {*bins.ranges, *((low, high) for high in range(count) for low in range(high + 1))}
        bins = replace(bins, ranges=sorted(ranges))
    return bins.members()


def _ranked(columns: Sequence[Searchable], parts: Sequence[Part | None]) -> list[_Segment]:
    found = [(column, part) for column, part in zip(columns, parts, strict=True) if part]
    return [
        _Segment(_where(column, part.bins), part.share, part.bins[column.feature.codes])
        for column, part in sorted(found, key=lambda each: -round(each[1].score, 6))
    ]


def _where(column: Searchable, bins: Mask) -> str:
    levels, codes = column.levels, column.level_of_bin[np.flatnonzero(bins)].tolist()
    has_missing = codes[-1] == len(levels.values)
    are_neighbours = codes[-1] - codes[0] < len(codes) and not _has_names(column) and not has_missing
    if len(codes) == 1 or are_neighbours:
        return levels.where(codes[0], codes[-1])
    if levels.top is None and not has_missing and not levels.values.dtype.is_float():
        return f"{write_field(levels.field)} in ({', '.join(map(write_value, levels.values[codes]))})"
    return f"({' or '.join(levels.where(code, code) for code in codes)})"
