"""Lets a history's `where` and `by` name the columns that `name@all` adds to a run's own."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from evalbook.domain.run import Run
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Field
from evalbook.pair_queries import row_times, stacking
from evalbook.pair_queries.row_keys import DAY
from evalbook.pair_queries.stacking import OF_ROW, TIME
from evalbook.services.stored_columns import StoredColumns

_MOMENT = pl.Datetime("us", "UTC")


def added(runs: Sequence[Run], names: Collection[str]) -> dict[str, pl.Series]:
    """Each run's value of the labels among these names, and for `time` the day of its `evaluated_at`."""
    found = {}
    if asked := [name for name in names if stacking.is_label(name.removeprefix(OF_ROW))]:
        labels = stacking.labels(runs)
        found = {
            name: labels[label].alias(OF_ROW + label)
            for name in asked
            if (label := name.removeprefix(OF_ROW)) in labels
        }
    found |= {values.name: values for values in found.values()}  # As a slice's `where` names it.
    if TIME in names:
        found[TIME] = pl.Series(TIME, [run.labels.evaluated_at // DAY * DAY for run in runs]).cast(_MOMENT)
    return found


class LabelledColumns(StoredColumns):
    """A run's own column keeps its name. `added` has one value for each of the others."""

    added: Mapping[str, pl.Series] = {}

    def find(self, field: str) -> str:
        return field if field in self.added else super().find(field)

    def field(self, field: str) -> Field:
        if field not in self.added or field in self.stored_fields:
            return super().field(field)
        value = self.added[field]
        if field == TIME and (found := row_times.find(self)):
            return chunked.mapped(
                lambda own: own.dt.epoch("us").cast(_MOMENT).fill_null(value).alias(TIME), found[1]
            )
        return chunked.computed(self.n, lambda rows: value.new_from_index(0, rows.stop - rows.start))
