"""The services word their messages for the API. A page has controls in place of parameters."""

import re

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""  # A user's text, which stays as it is.

# What pages call the parameters that they have a control for.
_CONTROLS = {
    "where": "the search",
    "by": "the column to slice by",
    "every": "period",
    "average_by": "the column to average by",
    "sum_by": "the columns to total by",
    "group_by": "the grouping",
    "name": "name",
    "metric": "the metric",
}
_CONTROL = "|".join(_CONTROLS)

# Advice that has no meaning on a page, and what to say instead. These apply in order.
_ADVICE = {
    rf"^Parameter '(?P<name>{_CONTROL})[\d.]*': ": r"`\g<name>`: ",
    r"`by` slices the rows of calendar periods.*": "To slice by a column, choose a period under Every.",
    r"`every` orders a history.*": "A history goes by period or by step. Choose run under Every.",
    r"The cursor is not .*": "This link is to a page of another list. Search again.",
    r", which is \w{32}\. Undo that first.*": ". Reload the page to see the later ones.",
    r"with `split` or `on`": "with the option `split` or the option `on`",
    r"to the post, and match on it too: on=.*": "to the file, and list it with the ids in the option `on`.",
    r"the post is for, as in split=.*": "the file is for, in the option `split`.",
    r" or with pandas' `tz_localize`": "",
    r"with `on`": "with the option `on`",
    r"Rank them with /leaderboard\S*": "The leaderboard can rank them by it.",
    r"Try the search on /runs": "Try the search on the Runs page",
    r"\. To treat the rows as independent, .*?\(group=&time=\)": "",
    r" Compare [^.]* with rows=shared\.": "",
    r"so that rows=shared can pair them": "so that the rows they share can be compared",
    r"(?:Choose one|Say which to judge), as in split=.*": "Choose one split.",
    r"on the splits '',": "on the splits (none),",
    r", or set `bins`": "",
    r"Lower `limit`, or narrow `where`": "Narrow `where`",
    r"Lower `limit`": "Narrow `where`",
    r"`name` or `limit`": "`name`",
    r"Name fewer `metrics`, choose a coarser `by` or `average_by`": "Choose a coarser column",
    r"a coarser `by`": "a coarser column to slice by",
    r"the totals of `sum_by`": "totals",
    r"so `sum_by` cannot add them": "so they cannot be added up",
    r"`sum_by` needs": "A total needs",
    r"leave out `every`": "choose run under Every",
    r"Check the name and `project`": "Check the name and the project",
}
_OF_ROWS = {
    r"rmse < 5, name = .*? or step is null": "actual > 10, predicted <= 0 or actual in (3, 9)",
    r"each run or row": "each row",
    r"`where`": "the filter",
}
_NOTATION = {
    r"\|(?P<inner>[^|]+)\|": r"abs(\g<inner>)",
    r"(?<=\d) (?=abs)": " * ",
    r"²": "^2",
    r"\bsum\(": "mean(",  # Sums appear only in ratios.
}


def in_page_words(message: str, of_rows: bool = False) -> str:
    """An error, a note or a method, for a page. `of_rows` says that its search box filters rows, not runs."""
    names = {f"`{name}`": words for name, words in _CONTROLS.items()}
    for pattern, words in (*_ADVICE.items(), *(_OF_ROWS.items() if of_rows else ()), *names.items()):
        message = _replace(pattern, words, message)
    return re.sub(r"^the ", "The ", message)


def _replace(pattern: str, words: str, message: str) -> str:
    return re.sub(
        f"(?P<quoted>{_QUOTED})|{pattern}", lambda found: found["quoted"] or found.expand(words), message
    )


def as_typed(formula: str) -> str:
    """A built-in metric's formula in the notation of the dialog for own metrics, which has no bars."""
    for pattern, words in _NOTATION.items():
        formula = _replace(pattern, words, formula)
    return formula
