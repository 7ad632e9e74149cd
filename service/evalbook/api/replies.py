"""The shapes of replies, for the OpenAPI document. Tests hold the real replies to them."""

import copy
from typing import Any

from marshmallow import Schema, fields, validate

Field = fields.Field[Any]

text, whole, number, flag, anything = (
    fields.String(),
    fields.Integer(),
    fields.Float(),
    fields.Boolean(),
    fields.Raw(),
)
moment = fields.String(metadata={"format": "date-time"})


def _changed(field: Field, **changes: Any) -> Field:
    field = copy.copy(field)
    vars(field).update(changes)
    return field


def maybe(field: Field) -> Field:
    return _changed(field, allow_none=True)


def one(schema: type[Schema]) -> Field:
    return fields.Nested(schema)


def many(item: Field | type[Schema]) -> Field:
    return fields.List(one(item) if isinstance(item, type) else item)


def by_name(value: Field) -> Field:
    return fields.Dict(text, value)


def among(*choices: str) -> Field:
    return fields.String(validate=validate.OneOf(choices))


def shape(title: str, optional: dict[str, Field] | None = None, /, **required: Field) -> type[Schema]:
    declared = {name: _changed(field, required=True) for name, field in required.items()}
    return Schema.from_dict({**declared, **(optional or {})}, name=title)


value, label, cursor = maybe(number), maybe(anything), maybe(text)
interval = maybe(many(number))
verdict = among("a", "b", "tie", "inconclusive")
outcome = among("pass", "fail", "inconclusive")
scores = {"metrics": by_name(value), "undefined": by_name(text)}
heading = {"value": label, "where": text, "n": whole}
tested = {"a": value, "b": value, "delta": value, "interval": interval, "p_value": value}
notes = {"notes": many(text)}


def sliced(item: type[Schema]) -> dict[str, Field]:
    return {"slices": many(item), "slice_count": whole, "next": cursor}


# fmt: off
Problem = shape("Problem", type=text, title=text, status=whole, code=text, detail=text)
Run = shape(
    "Run", {"line": by_name(anything), "batches": whole, "last_batch_at": maybe(moment), **notes},
    id=text, project=text, name=text, version=whole, status=among("open", "finished"), n=whole,
    dropped=whole, fingerprint=maybe(text), columns=by_name(anything), **scores, dataset=maybe(text),
    step=maybe(whole), unit=maybe(text), note=maybe(text), tags=by_name(text), params=by_name(label),
    evaluated_at=moment, created_at=moment)
RunPage = shape("RunPage", runs=many(Run), next=cursor)
SearchFields = shape("SearchFields", fields=many(text))
Batch = shape("Batch", notes, run=text, number=whole, n=whole, dropped=whole)
Preview = shape("Preview", names=many(text), rows=many(by_name(maybe(text))), n=whole, dropped=whole,
                columns=by_name(anything), problem=maybe(text), **notes)
PairPage = shape("PairPage", pairs=many(by_name(label)), next=cursor)
Columns = shape("Columns", columns=many(shape("Column", name=text, field=text, kind=text, roles=many(text))))
Level = shape("Level", level=number, pinball=value, hit_rate=value)
Metrics = shape(
    "Metrics", {"quantiles": many(Level), "crossings": whole, **sliced(shape("Slice", **heading, **scores))},
    n=whole, **scores, intervals=by_name(interval), confidence=number, method=text)
Step = shape("Step", name=text, title=text, formula=text, working=text, value=value, reading=text)
Explanation = shape(
    "Explanation", n=whole, weighted=flag, output=label, total_weight=value, sum_error=value,
    sum_abs_error=value, ssr=value, sum_actual=value, mean_actual=value, sst=value, **scores,
    rows=many(by_name(value)), unit=maybe(text), readings=by_name(text), steps=many(Step))
Catalogue = shape("Catalogue", metrics=many(shape(
    "Definition", name=text, label=text, formula=text, unit=text, better=text, undefined=many(text),
    needs_quantiles=flag, searchable=flag)))
Projects = shape("Projects", projects=many(shape(
    "Project", name=text, runs=whole, open_runs=whole, last_run_at=moment)))
Alias = shape("Alias", alias=text, project=text, run=one(Run))
Aliases = shape("Aliases", aliases=many(Alias))

judged = {"metrics": by_name(one(shape("Difference", **tested, better=maybe(among("a", "b", "tie"))))),
          "undefined": by_name(text), "verdict": verdict}
Comparison = shape(
    "Comparison", sliced(shape("ComparedSlice", **heading, **judged)),
    a=one(Run), b=one(Run), paired_by=among("id", "position"), n=whole, only_a=whole, only_b=whole, **judged,
    metric=text, confidence=number, method=text, params=by_name(by_name(label)), summary=text)
Segments = shape("Segments", metric=text, features=many(text), candidates=whole,
                 segments=many(shape("Segment", where=text, n=whole, **tested)))
Board = shape("Board", fingerprint=text, n=whole, entry_count=whole, entries=many(shape(
    "Entry", rank=maybe(whole), run=one(Run), value=value, tied_with_best=maybe(flag), p_value=value)))
Overall = shape("Overall", name=text, boards=whole, mean_rank=number, win_rate=number)
Leaderboard = shape(
    "Leaderboard", {"overall": many(Overall)},
    metric=text, confidence=number, boards=many(Board), board_count=whole)
Summary = shape("Summary", metric=text, group_count=whole, groups=many(shape(
    "Group", key=label, count=whole, undefined=whole, mean=value, std=value, min=value, max=value,
    best=maybe(one(Run)))))
Point = shape(
    "Point", run=text, version=whole, evaluated_at=moment, step=maybe(whole), value=value, fingerprint=text,
    previous=maybe(text), test_set_changed=flag, regression=flag, p_value=value)
Series = shape("Series", name=text, points=many(Point))
History = shape("History", metric=text, next=cursor, series=many(Series))
ruling = {"n": whole, "candidate": value, "baseline": value, "delta": value, "interval": interval,
          "outcome": outcome, "reason": text}
Ruling = shape(
    "Ruling",
    {**dict.fromkeys(("max", "min", "max_worsening", "max_worsening_absolute"), number), "by": many(text),
     "bins": whole, "where": text, "average_by": text, "min_rows": whole,
     "slices": many(shape("SliceRuling", slice=label, where=text, **ruling))},
    metric=text, **ruling)
Gate = shape("Gate", outcome=outcome, candidate=one(Run), baseline=maybe(one(Run)), confidence=number,
             rules=many(Ruling), markdown=text)

axis = one(shape("Axis", {"categories": many(text)}, field=text, kind=among("number", "time", "category")))
line = many(value)
plot = {"n": whole, "x_axis": axis, "count": many(whole)}
Scatter = shape("Scatter", **plot, binned=flag, y_axis=axis, x=line, y=line)
Histogram = shape("Histogram", **plot, edges=line, below=whole, above=whole, min=value, max=value)
Trend = shape("Trend", {"predicted": line, "a": line, "b": line},
              **plot, binned=flag, x=line, actual=line, low=line, high=line)

Token = shape("Token", {"token": text}, id=text, name=text, role=text, project=maybe(text),
              status=among("active", "expired", "revoked"), created_at=moment, expires_at=maybe(moment))
Tokens = shape("Tokens", tokens=many(Token))
# fmt: on
