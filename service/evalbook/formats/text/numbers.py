"""Numbers as people and programs print them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from evalbook.errors import Invalid, quoted
from evalbook.formats.sheet import ReadOptions, Sheet, first_true
from evalbook.lazy import lazy

MISSING = [
    *("", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "missing", "<na>", "nat", "\\n"),
    *("-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "#n/a", "#na", "#div/0!", "#value!"),
    *("#num!", "#ref!", "#name?", "#null!"),
]

# Calls that print around a number, as in tensor(1.5). Not any call will do: log(3) is not 3.
_WRAPPER = r"(?:\w+\.)*(?i:\w*tensor|\w*array|b?float[0-9]*|u?int[0-9]*|double)\("
_KEYWORDS = r"(?:,\s*\w+=.*)?"
_WRAPPED = rf"^(?:{_WRAPPER})?\[+\s*([^\[\],]*?)\s*\]+{_KEYWORDS}\)?$|^{_WRAPPER}([^,()\[\]]*){_KEYWORDS}\)$"
_CURRENCY_CODE = (
    r"\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|HKD|SGD|KRW|BRL|MXN|ZAR"
    r"|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|BGN|RUB|UAH|TRY|IDR|VND)\b"
)
_CURRENCY_SIGN = r"(?:US|AU|CA|NZ|HK|MX|NT|[ACRS])?\p{Sc}|\bR[ps]|\b(?:kr|zł|Kč|Ft|lei|лв|руб|грн|TL)\b"
_CURRENCY = rf"\bR[ps]\.|{_CURRENCY_SIGN}|{_CURRENCY_CODE}"
_SPACED = r"^[+-]?[0-9]{1,3}(?:[ '\u2019][0-9]{3})+(?:[.,][0-9]*)?$"
_BARE = r"^-?[0-9][0-9.,eE+-]*$"
_PLAIN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_MONTH = r"^(?:19|20)[0-9]{2}\.(?:0[1-9]|1[0-2])$"  # As a number, October would read as January.
_MOST_VERSIONS = 30
_WORDS = r"(?i:nan|inf|infinity)"
_GLANCE = 1000  # Cells that mostly settle a question, which spares a pass over the others.


def _pattern(thousands: str, decimal: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{2,3}})*{thousands}[0-9]{{3}})"
    return rf"^[+-]?(?:(?:{whole}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:[eE][+-]?[0-9]+)?|{_WORDS})$"


_FORMS = {"point": _pattern(",", r"\."), "comma": _pattern(r"\.", ",")}


@dataclass
class _NumberText:
    """A text column on its way to numbers.

    `bare` is its cells without currency signs, wrappers and spaces.
    """

    original: pl.Series
    bare: pl.Series

    @classmethod
    def of(cls, column: pl.Series) -> "_NumberText":
        return cls(column, column if _all_match(column, _BARE) else _bare(column))

    @lazy
    def allows(self) -> dict[str, pl.Series]:
        """For each decimal mark, which cells are numbers under it."""
        return {mark: self.bare.str.contains(form) for mark, form in _FORMS.items()}

    def first_non_number(self) -> int | None:
        return None if self.marks else first_true(~(self.allows["point"] | self.allows["comma"]))

    @lazy
    def marks(self) -> set[str]:
        """The decimal marks under which every cell is a number."""
        return {mark for mark, form in _FORMS.items() if _all_match(self.bare, form)}

    def under(self, mark: str) -> pl.Series:
        text = self.bare.str.replace_all("," if mark == "point" else ".", "", literal=True)
        if mark == "comma":
            text = text.str.replace(",", ".", literal=True)
        return text.cast(pl.Float64, strict=False)


def _all_match(column: pl.Series, pattern: str) -> bool:
    return all(part.str.contains(pattern).all() for part in _glance_then_whole(column))


def _any_match(column: pl.Series, pattern: str) -> bool:
    return any(part.str.contains(pattern).any() for part in _glance_then_whole(column))


def _glance_then_whole(column: pl.Series) -> list[pl.Series]:
    return [column.head(_GLANCE), column] if len(column) > 10 * _GLANCE else [column]


def are_numbers(cells: Iterable[str]) -> dict[str, bool | None]:
    """Whether each cell is a number, in any format and with any decimal mark. None if it is missing."""
    found: dict[str, bool | None] = {}
    formatted = []
    for cell in cells:
        if cell.lower() in MISSING:
            found[cell] = None
        elif _PLAIN.fullmatch(cell):
            found[cell] = True
        elif _DIGIT.search(cell):
            formatted.append(cell)
        else:
            found[cell] = False
    if formatted:
        allows = _NumberText.of(pl.Series(formatted).str.strip_suffix("%")).allows
        found.update(zip(formatted, allows["point"] | allows["comma"], strict=True))
    return found


def read_numbers(
    sheet: Sheet, required: Sequence[str], optional: Sequence[str], options: ReadOptions
) -> dict[str, pl.Series]:
    """The text columns that hold numbers. A required one that does not is an error."""
    found: dict[str, pl.Series] = {}
    formatted: dict[str, _NumberText] = {}
    # Semicolons are the sign of a locale in which 1.200 may be twelve hundred.
    point_is_usual = options.decimal == "point" or (not options.decimal and sheet.separator != ";")
    candidates = [*required, *(name for name in optional if _looks_numeric(sheet.frame[name]))]
    for name, plain in zip(candidates, _cast_all(sheet.frame, candidates), strict=True):
        column = sheet.frame[name]
        if plain.null_count() == column.null_count() and (point_is_usual or not _has_point(column)):
            found[name] = plain
            continue
        reading = _NumberText.of(column)
        row = reading.first_non_number()
        if name in required and row is not None:
            raise _not_a_number(sheet, column, row)
        if name in required or (row is None and reading.bare.null_count() < len(column)):
            formatted[name] = reading
    if formatted:
        with_signs = {name for name, reading in formatted.items() if reading.bare is not reading.original}
        for spelling in (_CURRENCY_SIGN, _CURRENCY_CODE):
            _refuse_mixed_currencies(sheet, [name for name in required if name in with_signs], spelling)
        _read_formatted(sheet, formatted, found, required, options, point_is_usual=point_is_usual)
    _record_marks(sheet, required, found)
    return found


def _refuse_mixed_currencies(sheet: Sheet, names: Sequence[str], spelling: str) -> None:
    first = None
    for name in names:
        signs = sheet.frame[name].str.extract(f"({spelling})")
        first = first or signs.drop_nulls().first()
        row = first_true(signs != first) if first else None
        if row is not None:
            raise Invalid(
                "invalid_number",
                f"At {sheet.cell(name, row)}, the amount is in {signs[row]}, and others are in {first!s}."
                " Convert them to one currency.",
            )


def _record_marks(sheet: Sheet, names: Sequence[str], found: dict[str, pl.Series]) -> None:
    """A plain cast took any point as the decimal mark, and later batches must do the same."""
    for name in names:
        if name in found and mark_of(name) not in sheet.readings and _has_point(sheet.frame[name]):
            sheet.readings[mark_of(name)] = "a point"


def mark_of(name: str) -> str:
    """The key of a column's decimal mark in a sheet's readings."""
    return f"the decimal mark of column {quoted(name)}"


def _read_formatted(
    sheet: Sheet,
    formatted: dict[str, _NumberText],
    found: dict[str, pl.Series],
    required: Sequence[str],
    options: ReadOptions,
    *,
    point_is_usual: bool,
) -> None:
    """Add to `found` the columns that a plain cast cannot read, with the whole file as evidence."""
    pointed = [name for name in found if _has_point(sheet.frame[name])]
    samples = formatted | {name: _NumberText.of(sheet.frame[name].head(1000)) for name in pointed}
    certain: dict[str, str] = {}  # The decimal mark of each column that allows only one.
    for name, sample in samples.items():
        if len(sample.marks) == 1:
            (certain[name],) = sample.marks
    of_pair = {mark for name, mark in certain.items() if name in required}
    settled = of_pair if of_pair else set(certain.values())
    # A feature such as "64,32" may be a list, so it cannot prove that the pair has decimal commas.
    commas_are_text = not options.decimal and (
        settled == {"point"} or (sheet.separator == "," and "comma" not in of_pair)
    )
    if settled == {"comma"} and point_is_usual and not options.decimal:
        settled = of_pair if of_pair else set(_FORMS)
        if not commas_are_text:
            formatted |= {name: _NumberText.of(sheet.frame[name]) for name in pointed}
    for name, reading in formatted.items():
        if name in required:
            mark = _decimal_mark(sheet, reading, settled, options)
            found[name] = reading.under(mark)
            if _any_match(reading.bare, "[.,]"):
                sheet.readings[mark_of(name)] = f"a {mark}"
        elif not (commas_are_text and certain.get(name) == "comma"):
            found.pop(name, None)
            with suppress(Invalid):
                found[name] = reading.under(_decimal_mark(sheet, reading, settled, options))


def _cast_all(frame: pl.DataFrame, names: Sequence[str]) -> list[pl.Series]:
    """In one query, so that the columns are parsed side by side."""
    wanted = pl.nth([frame.get_column_index(name) for name in names])
    return frame.select(wanted.cast(pl.Float64, strict=False)).get_columns() if names else []


def _has_point(column: pl.Series) -> bool:
    return _any_match(column, r"\.")


def _looks_numeric(column: pl.Series) -> bool:
    """A quick look at the first cells. Codes such as 007, and versions such as 3.10, keep their form."""
    head = (column.drop_nulls() if column.null_count() else column).head(50)
    if (
        head.cast(pl.Float64, strict=False).null_count()
        and _NumberText.of(head).first_non_number() is not None
    ):
        return False
    if head.str.contains(_MONTH).all() and column.str.contains(_MONTH).all():
        return False
    if head.n_unique() <= _MOST_VERSIONS and _holds_versions(column):
        return False
    return len(head) > 0 and not column.str.contains(r"^[+-]?0[0-9]|^-?[0-9]{16,}$|^\+[0-9]{7,}$").any()


def _holds_versions(column: pl.Series) -> bool:
    """Whether it has a few values, two of which differ only as 3.1 and 3.10 do."""
    values = column.unique()
    if len(values) > _MOST_VERSIONS:
        return False
    short = values.filter(values.str.contains(r"^[0-9]+\.[1-9]$"))
    return not set(short + "0").isdisjoint(values)


def _bare(column: pl.Series) -> pl.Series:
    text = pl.first().str.normalize("NFKC").str.replace(_WRAPPED, "${1}${2}")
    text = text.str.replace_all(_CURRENCY, "").str.replace("\N{MINUS SIGN}", "-", literal=True)
    text = text.str.strip_chars().str.replace(r"^\(\s*([0-9.,' ]+?)\s*\)$|^-\s+(.+)$", "-${1}${2}")
    cell = pl.first()
    bare = (
        pl.when(cell.str.to_lowercase().is_in(MISSING))
        .then(None)
        .when(cell.str.contains(_SPACED))
        .then(cell.str.replace_all("[ '\u2019]", ""))
        .otherwise(cell)
    )
    return column.to_frame("cell").select(text).select(bare).to_series().alias(column.name)


def _decimal_mark(sheet: Sheet, reading: _NumberText, in_file: set[str], options: ReadOptions) -> str:
    """The column's decimal mark. It comes from the option, its own cells or the rest of the
    file, in that order. Raises if none of them decides.
    """
    name, marks = reading.original.name, reading.marks
    if options.decimal and options.decimal in marks:
        return options.decimal
    if options.decimal or not marks:
        first_unfit = {mark: first_true(~allowed) or 0 for mark, allowed in reading.allows.items()}
        if options.decimal:
            row, other = first_unfit[options.decimal], f"`decimal={options.decimal}`"
        else:
            row, other = max(first_unfit.values()), "the rows above it"
        raise Invalid(
            "invalid_number",
            f"At {sheet.cell(name, row)}, {quoted(reading.original[row])} uses another decimal mark"
            f" than {other}. Write the whole column one way.",
        )
    if len(marks) == 2:
        doubt = first_true(reading.under("point").ne_missing(reading.under("comma")))
        if doubt is None:
            return "point"
        is_english = (sheet.separator == "," and not in_file) or reading.original.str.starts_with("$").any()
        if len(in_file) == 1:
            marks = in_file
        # Money seldom has three decimals, so the point in 1.200 € may well set off thousands.
        elif is_english and not (_has_point(reading.bare) and _any_match(reading.original, _CURRENCY)):
            marks = {"point"}
        else:
            raise Invalid(
                "ambiguous_number",
                f"At {sheet.cell(name, doubt)}, the mark in {quoted(reading.original[doubt])} could set"
                " off decimals or thousands. Say which mark is the decimal one with the option"
                " `decimal`: point or comma.",
            )
    (mark,) = marks
    if _any_match(reading.bare, ","):
        meaning = "the decimal mark" if mark == "comma" else "thousands marks"
        sheet.notes.append(f"Commas in column {quoted(name)} were read as {meaning}.")
    elif mark == "comma" and _has_point(reading.bare):
        sheet.notes.append(f"Points in column {quoted(name)} were read as thousands marks.")
    return mark


def _not_a_number(sheet: Sheet, column: pl.Series, row: int) -> Invalid:
    fix = "Correct the cell, or remove the row if it is not data."
    if "%" in column[row]:
        fix = "Write it as a fraction or without the sign, in the same unit as the other column."
    return Invalid(
        "invalid_number", f"At {sheet.cell(column.name, row)}, {quoted(column[row])} is not a number. {fix}"
    )
