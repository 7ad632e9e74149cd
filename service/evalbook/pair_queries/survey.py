"""What a page needs to know of a run's columns before it offers them."""

import numpy as np
import polars as pl

from evalbook import wording
from evalbook.domain.plots import SeriesList
from evalbook.metrics.pairs import Pairs
from evalbook.out_of_core.chunked import picked
from evalbook.pair_queries import slicing
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.prediction_columns import Predictions
from evalbook.pair_queries.selection import matching

_FEW_VALUES = 12
_MOST_VALUES = 1000
_MOST_SERIES = 500


def poor_defaults(columns: Columns) -> list[str]:
    """The fields that name single rows or hold a model's predictions, judged by the first chunk."""
    roles = columns.roles
    actual, predicted = (columns.series(name, 0).to_numpy() for name in (roles.actual, roles.predicted))
    predictions = Predictions([Pairs(actual, predicted)], None, columns.names)

    def is_poor(field: str) -> bool:
        column = columns.field(field)[: len(actual)]
        if column.dtype == pl.String:
            return column.n_unique() > min(_MOST_VALUES, max(_FEW_VALUES, len(column) // 2))
        return columns.stored_fields[field] not in roles.labelling and predictions.include(field, column)

    return [field for field in columns.kinds if is_poor(field)]


def series(columns: Columns, fields: list[str], where: str | None) -> SeriesList:
    rows = matching(columns, where)
    slices = slicing.by_values([picked(columns.field(field), rows) for field in fields])
    codes = np.flatnonzero(slices.grouping.counts()).tolist()
    first = map(slices.describe, codes[:_MOST_SERIES])
    filters = {wording.slice_name(each["value"]): each["where"] for each in first}
    return SeriesList(" and ".join(fields), filters, len(codes))
