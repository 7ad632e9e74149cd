"""What a page needs to know of a run's columns before it offers them."""

import numpy as np
import polars as pl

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


def series(columns: Columns, field: str, where: str | None) -> SeriesList:
    rows, column = matching(columns, where), columns.field(field)
    levels = slicing.by_value(picked(column, rows))
    codes = np.flatnonzero(levels.grouping.counts()).tolist()
    filters = {str(levels.label(code)): levels.where(code, code) for code in codes[:_MOST_SERIES]}
    return SeriesList(field, filters, len(codes))
