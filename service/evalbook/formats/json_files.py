"""JSON files: one object a line, or one document in any layout of pandas' `to_json`."""

import re
from typing import Any

from evalbook.errors import Invalid, Unreadable
from evalbook.formats import records
from evalbook.formats.column_names import recognised
from evalbook.formats.sheet import ReadOptions, Sheet, check_names, check_size, numbered_names
from evalbook.protocol import limits

# An object, a list of objects, or a list of lists. A comment or a code fence may come first.
START = re.compile(rb'(?:\xef\xbb\xbf)?(?:(?:```|//|#).*)?\s*(?:(?:\[\s*)?\{\s*"|\[\s*\[[^\]]*\]\s*,\s*\[)')

_SECOND_OBJECT = re.compile(rb"\}[ \t\r]*\n\s*\{")


def read(data: bytes, options: ReadOptions) -> Sheet:
    if _SECOND_OBJECT.search(data):
        return records.from_lines(data, options)
    try:
        document = records.load_json(data, "The file")
    except Unreadable:
        if data.strip().count(b"\n") and data.rstrip().endswith(b"}") and b"\n " not in data[:100]:
            return records.from_lines(data, options)  # Whose error names the line.
        raise
    if isinstance(document, dict):
        return _from_object(document, options)
    if not isinstance(document, list):
        raise Invalid("invalid_table", "The file holds one JSON value, and no table. Send rows or columns.")
    if document and all(isinstance(row, list) for row in document):
        if options.header != "none":
            raise Invalid(
                "missing_header",
                "The JSON file has rows of values, and no names. With the option `header=none` its columns"
                " are column_1, column_2 and so on.",
            )
        return records.from_columns(_columns_of(numbered_names(len(document[0])), document), options)
    return records.from_rows(document, options)


def _from_object(document: dict[str, Any], options: ReadOptions) -> Sheet:
    values = list(document.values())
    if document.keys() == {"schema", "data"} and isinstance(document["data"], list):
        return records.from_rows(document["data"], options)
    if {"columns", "data"} <= document.keys() <= {"columns", "index", "data"} and _are_lists(values):
        names = [str(name) for name in document["columns"]]
        index = {"index": document["index"]} if "index" in document else {}
        return records.from_columns(index | _columns_of(names, document["data"]), options)
    if values and all(isinstance(value, dict) for value in values):
        return _from_nested(document, options)
    if sum(isinstance(value, list) and len(value) > 1 for value in values) > 1:
        return records.from_columns(document, options)
    return records.from_rows([document], options)


def _are_lists(values: list[Any]) -> bool:
    return all(isinstance(value, list) for value in values)


def _columns_of(names: list[str], rows: list[Any]) -> dict[str, list[Any]]:
    check_size(len(rows), len(names))
    check_names(names)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise Invalid("ragged_row", f"Row {number} does not have {len(names)} values. Correct it.")
    return {name: [row[at] for row in rows] for at, name in enumerate(names)}


def _from_nested(document: dict[str, dict[str, Any]], options: ReadOptions) -> Sheet:
    """Either the outer or the inner keys label the rows. They become the column `index`."""
    inner = list(dict.fromkeys(key for each in document.values() for key in each))
    check_size(max(len(inner), len(document)), min(len(inner), len(document)))
    outer_names_columns = _name_likeness(list(document), options) >= _name_likeness(inner, options)
    labels = inner if outer_names_columns else list(document)
    if outer_names_columns:
        columns = {name: [cells.get(label) for label in labels] for name, cells in document.items()}
    else:
        columns = {name: [row.get(name) for row in document.values()] for name in inner}
    return records.from_columns({"index": labels, **columns}, options)


def _name_likeness(keys: list[str], options: ReadOptions) -> tuple[int, bool, int]:
    """Columns name the pair, are not all numbered, and are fewer than rows, in that order of weight."""
    first = keys[: limits.COLUMNS.most]
    return recognised(first, options.columns), not all(re.search(r"\d", key) for key in first), -len(keys)
