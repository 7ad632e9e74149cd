"""Checks a whole backtest, and makes the frame of each model's run."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evalbook.client.inputs import arrays
from evalbook.client.inputs.columns import Column, as_column, as_numbers
from evalbook.client.inputs.frames import Frame
from evalbook.client.integrations.backtests.models import Model, find_models
from evalbook.client.integrations.backtests.scales import TrainingSeries
from evalbook.client.integrations.backtests.windows import (
    ColumnsByName,
    Keys,
    Windows,
    check_comparable,
    columns_of,
    read_times,
    require,
    take,
    widen,
)
from evalbook.protocol.roles import USUAL_NAMES

_LEVEL_NAMES = ("quantile", "quantile_level", "output_type_id")
_HUB_NAMES = {
    "series": ["location", "target", "target_type"],
    "actual": ["oracle_value", "observation", "observed"],
    "cutoff": ["forecast_date", "origin_date", "reference_date"],
    "model_column": ["model", "model_id"],
}
# The names of AutoGluon and of forecast hubs. A table without `ds` is known by its column of times.
_NAMES_BY_TIME = {
    "timestamp": {"series": ["item_id"], "actual": ["target"]},
    "target_end_date": _HUB_NAMES,
    "target_date": _HUB_NAMES,
}
# Where skforecast's unnamed index of times ends up in a CSV file and in a Parquet file.
_SAVED_INDEX = ("index", "__index_level_0__")


@dataclass(frozen=True)
class BacktestOptions:
    """What the caller said about a backtest. None stands for a usual name, if the table has it."""

    season: int | None = None
    unscaled: str = "keep"
    models: Sequence[str] = ()
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    actual: str = "y"
    series: Sequence[str] = ()
    cutoff: str = "cutoff"
    fold: str = ""
    time: str = "ds"
    weight: str | None = None
    level_column: str | None = None
    model_column: str = ""
    interval_width: float | None = None

    @property
    def keys(self) -> Keys:
        return Keys(self.series, self.cutoff, self.time, self.fold)

    @property
    def named(self) -> dict[str, str]:
        """The columns that have a role, by the argument that names them."""
        arguments = ("actual", "cutoff", "fold", "time", "weight", "level_column", "model_column")
        return {argument: name for argument in arguments if (name := getattr(self, argument))}

    @property
    def with_roles(self) -> list[str]:
        return [*self.series, *self.named.values()]


@dataclass(frozen=True)
class ModelRun:
    model: str
    frame: Frame
    dropped: int  # The rows that were left out for want of a scale.


def model_runs(cv: Any, train: Any, said: Mapping[str, Any], labels: Mapping[str, Any]) -> list[ModelRun]:
    given = columns_of(cv, "cv")
    if hasattr(train, "to_frame") and hasattr(train, "index"):  # A pandas Series.
        train = train.to_frame(said.get("actual") or BacktestOptions.actual)
    known = {} if train is None else columns_of(train, "train")
    if "pred" in given and said.get("time") is None and not given.keys() & {"ds", *_NAMES_BY_TIME}:
        given, known = _from_skforecast(cv, given, said), _from_skforecast(train, known, said)
        known = _stacked(known, given)
    said = _with_known_names(said, given, known)
    live = "actuals" in labels
    layout = _options_of(said, given, live, actuals_elsewhere=live or train is not None)
    _check_options(layout, train is not None)
    history = None
    features = list(layout.features)
    if train is not None:
        require(known, {"actual": layout.actual, "time": layout.time}, "`train`")
        for name in layout.series:
            require(known, {"series": name}, "`train`")
        history = TrainingSeries(known, layout.series, layout.time, layout.actual, layout.season or 1)
        # What was known in training is no forecast.
        features += [name for name in known if name not in layout.models]
    table = _quantile_rows(_read(given, layout), layout.level_column)
    if layout.actual not in table:
        pending = np.full(len(table[layout.time].values), np.nan)
        table[layout.actual] = Column(
            history.actuals(table, layout.keys) if history and not live else pending
        )
    kinds = {
        name: column.values.dtype.kind
        for name, column in table.items()
        if name not in (*layout.with_roles, *features, "horizon") and column.values.dtype.kind in "fiu"
    }
    models = find_models(kinds, layout.models, layout.interval_width)
    forecasts = [name for model in models.values() for name in model.columns]
    table = {name: column for name, column in table.items() if name in forecasts or name not in kinds}
    if layout.level_column and any(model.quantiles for model in models.values()):
        raise ValueError(
            f"The backtest has quantiles in columns, and levels in `{layout.level_column}`. Keep one."
        )
    runs = []
    for label, part in _parts(table, layout.model_column):
        own = models
        if layout.level_column:
            wide = widen(part, layout.keys, layout.level_column, forecasts)
            own = find_models({name: "f" for name in wide if name not in part}, list(models), 0)
            part = wide
        for run in _runs(part, own, layout, history, labels):
            name = run.model if label is None else label if len(models) == 1 else f"{label}-{run.model}"
            runs.append(replace(run, model=name))
    return runs


def _from_skforecast(table: Any, columns: dict[str, Any], said: Mapping[str, Any]) -> dict[str, Any]:
    """skforecast keeps the times in an unnamed index, and calls the series `level`."""
    names = dict.fromkeys(_SAVED_INDEX, "ds") if "ds" not in columns else {}
    if not said.get("series") and USUAL_NAMES["group"] not in columns:
        names["level"] = USUAL_NAMES["group"]
    columns = {names.get(name, name): values for name, values in columns.items()}
    index = getattr(table, "index", None)
    # Plain row numbers are no times: a backtest's start after the training data.
    if "ds" not in columns and index is not None and ("pred" not in columns or index[0] != 0):
        columns["ds"] = index
    return columns


def _stacked(train: dict[str, Any], table: Mapping[str, Any]) -> dict[str, Any]:
    """skforecast trains on a frame with a column for each series."""
    group = USUAL_NAMES["group"]
    if group not in table or group in train or "ds" not in train:
        return train
    ids = set(map(str, as_column(group, table[group], exact=True).values.tolist()))
    if not (names := [name for name in train if name in ids]):
        return train
    times = read_times("ds", train["ds"])
    return {
        group: np.repeat(names, len(times.values)),
        "ds": Column(np.tile(times.values, len(names)), times.utc),
        BacktestOptions.actual: np.concatenate([as_numbers(name, train[name]).values for name in names]),
    }


def _with_known_names(
    said: Mapping[str, Any], columns: Mapping[str, Any], train: Mapping[str, Any]
) -> dict[str, Any]:
    said = {key: value for key, value in said.items() if value is not None}
    time = next((name for name in _NAMES_BY_TIME if name in columns), None)
    if not time or "time" in said or "ds" in columns:
        return said
    known: dict[str, Any] = {"time": time}
    for key, names in _NAMES_BY_TIME[time].items():
        # Forecasts may come without their actuals, whose name `train` then shows.
        among = train if key == "actual" and not columns.keys() & {"y", *names} else columns
        if present := [name for name in names if name in among and name not in said.get("ignore", ())]:
            known[key] = present if key == "series" else present[-1]
    return known | said


def _quantile_rows(table: ColumnsByName, level_column: str | None) -> ColumnsByName:
    """A hub's file mixes quantiles with rows of other types, such as means and samples."""
    name = {"output_type_id": "output_type", "quantile": "type"}.get(level_column or "", "")
    if not level_column or name not in table:
        return table
    types = table[name].values.astype(str)
    kept = types == "quantile"
    if not kept.any():
        if name == "type":  # An ordinary feature.
            return table
        raise ValueError("No row has the `output_type` 'quantile'. Log point forecasts with level_column=''.")
    if not kept.all():
        others = ", ".join(np.unique(types[~kept]))
        logging.getLogger("evalbook").warning("Only quantiles are read. Left out the rows of: %s.", others)
    table = take({key: column for key, column in table.items() if key != name}, kept)
    try:
        # Beside the names of categories, levels are text.
        return table | {level_column: Column(table[level_column].values.astype(float))}
    except (TypeError, ValueError):
        raise ValueError(f"`{level_column}` must hold a number in each row of quantiles.") from None


def _options_of(
    said: Mapping[str, Any], columns: Mapping[str, Any], live: bool, actuals_elsewhere: bool
) -> BacktestOptions:
    said = dict(said)
    for key in said.keys() & {"models", "features", "ignore", "series"}:
        said[key] = [said[key]] if isinstance(said[key], str) else list(said[key])
    usual = {
        "fold": ["fold"],
        "weight": [USUAL_NAMES["weight"]],
        "level_column": _LEVEL_NAMES,
    }
    present = [name for name in columns if name not in said.get("ignore", ())]
    found: dict[str, Any] = {key: name for key, names in usual.items() for name in names if name in present}
    usual_series = [name for name in present if name == USUAL_NAMES["group"]]
    said["series"] = [name for name in said.get("series", usual_series) if name != ""]
    # A plain forecast, which has no actuals, is one window.
    is_forecast = live or said.get("actual", BacktestOptions.actual) not in present
    if "cutoff" not in present and (is_forecast or (found | said).get("fold")):
        found["cutoff"] = ""
    layout = BacktestOptions(**found | said)
    for argument, name in [*layout.named.items(), *(("series", name) for name in layout.series)]:
        if not isinstance(name, str):
            raise TypeError(f"`{argument}` must be the name of a column, not {type(name).__name__}.")
    if not layout.actual or not layout.time:
        raise ValueError("A backtest needs actuals and times. Name their columns with `actual` and `time`.")
    if len(set(layout.with_roles)) < len(layout.with_roles):
        raise ValueError(f"One column has two roles among {layout.with_roles}. Give each role its own.")
    require(present, layout.named | ({"actual": ""} if actuals_elsewhere else {}), "The backtest")
    for name in layout.series:
        require(present, {"series": name}, "The backtest")
    for name in layout.features:
        require(present, {"features": name}, "The backtest")
    for name in layout.ignore:
        require(columns, {"ignore": name}, "The backtest")
    return layout


def _check_options(layout: BacktestOptions, has_train: bool) -> None:
    if has_train != (layout.season is not None):
        raise ValueError(
            "Give `train` and `season` together: the series, and the steps in their season, or 1 for none."
        )
    if layout.season is not None and not (hasattr(layout.season, "__index__") and layout.season > 0):
        raise ValueError(f"`season` must be a whole number from 1 up, not {layout.season!r}.")
    if layout.unscaled not in ("keep", "drop"):
        raise ValueError("`unscaled` must be 'keep' or 'drop'.")
    if layout.unscaled == "drop" and not has_train:
        raise ValueError("unscaled='drop' needs scales. Give `train` and `season`.")
    if layout.interval_width is not None and not 0 < layout.interval_width < 1:
        raise ValueError("`interval_width` must be between 0 and 1, such as 0.8.")


def _read(given: Mapping[str, Any], layout: BacktestOptions) -> ColumnsByName:
    table = {}
    for name, values in given.items():
        if name in (layout.cutoff, layout.time):
            table[name] = read_times(name, values)
        elif name not in layout.ignore:
            table[name] = column = as_column(name, values, exact=name in layout.series)
            if column.values.dtype.kind == "O" and name not in layout.with_roles:
                table[name] = _numbers_if_possible(name, column)
    if layout.cutoff:
        check_comparable(table[layout.time], table[layout.cutoff], f"`{layout.time}` and `{layout.cutoff}`")
    return table


def _numbers_if_possible(name: str, column: Column) -> Column:
    """Numbers with gaps may come as objects, and a model among them must not pass for a feature."""
    try:
        return as_numbers(name, column) if any(cell is not None for cell in column.values) else column
    except TypeError:
        return column


def _parts(table: ColumnsByName, model_column: str) -> Iterator[tuple[str | None, ColumnsByName]]:
    if not model_column:
        yield None, table
        return
    cells = table.pop(model_column).values.tolist()
    if any(cell is None or cell != cell for cell in cells):
        raise ValueError(f"`{model_column}` has gaps. Name the model in each row.")
    names = np.array(list(map(str, cells)))
    for name in dict.fromkeys(names.tolist()):
        yield name, take(table, np.flatnonzero(names == name))


def _runs(
    table: ColumnsByName,
    models: Mapping[str, Model],
    layout: BacktestOptions,
    history: TrainingSeries | None,
    labels: Mapping[str, Any],
) -> Iterator[ModelRun]:
    keys = layout.keys
    times = table[keys.time]
    if history:
        history.check_times(times)
    windows = Windows(table, keys, history.recent_times if history else lambda _: times.values[:0])
    horizon = table.get("horizon", Column(windows.horizon)).values
    if horizon.dtype.kind not in "fiu" or (horizon.dtype.kind == "f" and (horizon % 1).any()):
        raise ValueError("The column `horizon` does not count steps. Rename it, or put it in `ignore`.")
    table = table | {"horizon": Column(horizon.astype(np.int64))}
    # Totals and sets of runs know a window by these names.
    for usual, name in (("cutoff", keys.cutoff), ("fold", keys.fold)):
        if name:
            table.setdefault(usual, table[name])
    group = keys.series[0] if keys.series else ""
    if len(keys.series) > 1:
        group = arrays.unused_name("series", table)
        table[group] = Column(np.array(windows.ids, dtype=object)[windows.series[windows.of_row]])
    roles = {"id": keys.names, "group": group, "time": keys.time, "weight": layout.weight or ""}
    dropped = 0
    if history:
        actuals = as_numbers(layout.actual, table[layout.actual]).values
        scales = history.scales(windows, times, table.get(keys.cutoff), actuals)
        for role, values in zip(("scale", "squared_scale"), scales, strict=True):
            name = arrays.unused_name(role, table)
            table[name], roles[role] = Column(values[windows.of_row]), name
        if layout.unscaled == "drop":
            scaled = (scales[0] > 0)[windows.of_row]
            if not scaled.any():
                raise ValueError(
                    "No series has a scale above 0, so no row is left. Check `train` and `season`."
                )
            table, dropped = take(table, scaled), int((~scaled).sum())

    drop, later = labels.get("missing") == "drop", "actuals" in labels
    forecasts = {name for model in models.values() for name in model.columns}
    features = {name: column for name, column in table.items() if name not in forecasts}
    # What the models share is checked once, with the actuals standing in for a forecast.
    shared = arrays.to_frame(layout.actual, layout.actual, {**roles, "features": features}, labels)
    arrays.check_whole_run(Frame(shared.columns, {"weight": layout.weight}))
    for name, model in models.items():
        columns = {column: table[column] for column in model.columns}
        features = {layout.actual: Column(np.zeros(len(shared)))} | columns
        extras = {"features": features, "quantiles": dict(sorted(model.quantiles.items()))}
        own = arrays.to_frame(layout.actual, model.point, extras, {"missing": labels.get("missing")})
        frame = Frame(shared.columns | columns, shared.roles | own.roles)
        needed = [*columns, *([] if later else [layout.actual])]
        if drop and not np.all([np.isfinite(frame.columns[each].values) for each in needed], axis=0).any():
            raise ValueError(f"Each row of {name!r} lacks a value. Name the other models in `models`.")
        yield ModelRun(name, frame, dropped)
