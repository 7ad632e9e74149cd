"""Sends a Spark DataFrame from its executors. The driver sees one receipt for each partition."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from evalbook.client.partitions import ColumnRoles, PartitionedRun, Receipt
from evalbook.client.transport import Refused, Unreachable

# Spark's names for the types whose cells are one number, text, boolean or date.
_PLAIN_TYPES = {
    *("byte", "short", "integer", "long", "float", "double", "decimal", "boolean", "void"),
    *("string", "char", "varchar", "date", "timestamp", "timestamp_ntz", "time", "daytimeinterval"),
}
_TABLE_BYTES = 16 << 20  # An executor gathers this much before it sends.
_TABLE_ROWS = 500_000  # Cells with gaps become Python objects, which take more room than their bytes.
_RECEIPTS = ", ".join(f"`{name}` long" for name in Receipt._fields)

# A task's error reaches the driver only as text, so ours are written in a form that can be read back.
_OURS = (Refused, Unreachable, TypeError, ValueError)
_MARK = "evalbook could not send a partition: "


def columns_to_log(df: Any, roles: ColumnRoles) -> list[str]:
    """The columns to send, checked before any job starts. Unasked, vectors and the like are left out."""
    if not hasattr(df, "mapInArrow"):
        raise TypeError(
            f"`df` must be a DataFrame of Spark 3.3 or later, not {type(df).__name__}. Arrays go to `log`."
        )
    if df.isStreaming:
        raise TypeError("`df` is a stream, which has no end. Log each micro-batch in foreachBatch.")
    plain, asked = [], roles.asked
    for field in df.schema.fields:
        if field.dataType.typeName() in _PLAIN_TYPES:
            plain.append(field.name)
        elif field.name in asked:
            raise TypeError(
                f"Column {field.name!r} is of type {field.dataType.simpleString()}, and a cell must be one"
                " number, text, boolean or date. Select its parts as columns of their own."
            )
    return roles.chosen(plain)


def send(df: Any, names: list[str], run: PartitionedRun) -> list[Receipt]:
    # Spark reads dots and backticks in a name as syntax, so the columns travel under their places.
    places = [f"c{place}" for place in range(len(df.columns))]
    of_name = {
        field.name: place
        for field, place in zip(df.schema.fields, places, strict=True)
        if field.dataType.typeName() in _PLAIN_TYPES
    }
    chosen = df.toDF(*places).select(*(of_name[name] for name in names))
    try:
        rows = chosen.mapInArrow(_Task(run, names).log_to_evalbook, _RECEIPTS).collect()
    except Exception as error:
        if ours := _read_back(str(error)):
            raise ours from None
        raise
    # Spark gives the result of one attempt at each partition, and need not run a task for an empty one.
    found = [Receipt(*row) for row in rows]
    sent = {receipt.partition for receipt in found}
    return found + [Receipt(partition) for partition in range(max(sent, default=0)) if partition not in sent]


@dataclass(frozen=True, repr=False)
class _Task:
    """What an executor is sent. Spark's plans and logs show only the method's name."""

    run: PartitionedRun
    names: list[str]

    def log_to_evalbook(self, batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow
        from pyspark import TaskContext

        context = TaskContext.get()
        assert context is not None
        partition = context.partitionId()
        try:
            receipt = self.run.send(partition, _tables(batches, self.names))
        except _OURS as error:
            raise RuntimeError(_written(error, partition)) from None
        yield pyarrow.RecordBatch.from_pylist([receipt._asdict()])


def _tables(batches: Iterable[Any], names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Spark's small batches, gathered into tables that are worth a request."""
    import pyarrow

    def table() -> dict[str, Any]:
        return dict(zip(names, pyarrow.Table.from_batches(held).columns, strict=True))

    held: list[Any] = []
    size = rows = 0
    for batch in batches:
        held.append(batch)
        size, rows = size + batch.nbytes, rows + len(batch)
        if size >= _TABLE_BYTES or rows >= _TABLE_ROWS:
            yield table()
            held, size, rows = [], 0, 0
    if held:
        yield table()


def _written(error: Exception, partition: int) -> str:
    kind = next(each for each in _OURS if isinstance(error, each))
    before = [error.status, error.code] if isinstance(error, Refused) else []
    return _MARK + orjson.dumps([kind.__name__, *before, f"In partition {partition}: {error}"]).decode()


def _read_back(text: str) -> Exception | None:
    found = re.search(re.escape(_MARK) + r'(\["\w+",.*"\])', text)
    if not found:
        return None
    name, *arguments = orjson.loads(found[1])
    return next(kind for kind in _OURS if kind.__name__ == name)(*arguments)
