"""The one rule for what in a run's params is a secret. The client and the server both apply it."""

import json
import re
from functools import lru_cache
from typing import Any

MASK = "***"

# These patterns match a name's words, in lower case and joined by underscores.
_SECRET = re.compile(
    r"passw(or)?ds?(_|$)|passphrase|secrets?(_|$)|(^|_)(credentials?|creds|authorization)(_|$)"
    r"|(^|_)(pwd|pw|o?auth|cookies?|jwt|bearer)$"
    r"|(^|_)(db|user|admin|root|smtp|mail|ftp|proxy|redis|mysql|pg)_?pass$"
    r"|(api|access|secret|private|account|auth|app|client|master|license|signing|encryption|ssh|storage"
    r"|subscription|service|openai|anthropic|wandb|aws|azure)_?keys?(_|$)|^x_.*_key$"
    r"|(api|access|auth|bearer|refresh|session|hf|hub|github)_?tokens?(_|$)"
    r"|(^|_)(git|git_?hub|gh|git_?lab|bitbucket|azure|devops|ado|databricks|jira|docker|hf)_?pat$"
)
_ABOUT_A_SECRET = re.compile(
    r"_(file|path|dir|name|env|var|length|len|size|type|column|col|ttl|expiry"
    r"|dims?|dimensions?|width|count|bits|rate|ratio|prob|weight|scale|index|idx|mode|method)$"
)
_TOKEN = re.compile(r"token(_value|_str|_string)?$")
_VOCABULARY = re.compile(
    r"(^|_)(pad|padding|bos|eos|eot|eod|sos|unk|unknown|oov|sep|cls|class|mask|blank|start|begin|end|stop|special"
    r"|prefix|middle|suffix|delimiter|image|video|audio|lang|placeholder|first|last|next|per|max|min|pool|pooling)_?token$"
)
_SPECIAL_TOKEN = re.compile(r"<.{1,30}>|\[[A-Z_]{1,30}\]|(?i:cls|sep|pad|[be]os|unk|mask|first|last|mean)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Secrets that are known by their place or their form. What the first group matches is kept.
_IN_TEXT = [
    re.compile(pattern)
    for pattern in (
        # A path object leaves one slash of a URL's two.
        r"((?:://|\w\w:[/\\])[^\s/:]{0,200}:)(?!\d+[/?#,])(?:(?!://)[^\s]){1,500}(?=@[\w\[/%])",
        r"(https?://?)[\w-]{20,500}(?=(:\*\*\*|:)?@)",
        # A shorter token in the place of the user, unless it reads as a name or a mail address.
        r"(https?://?)(?![A-Z]?[a-z._-]+([A-Z][a-z]+)?\d{0,4}(%40[\w.-]+)?:?@)[\w.~%+=-]{1,500}(?=:?@)",
        r"""((?<!\S)(?:-[a-zA-Z]{0,4}u ?|-U ?|--(?:proxy-)?user[ =])(['"])?[A-Za-z][\w.@\\-]{1,200}:)(?!//)"""
        r"""(?(2)(?:(?!\2).){1,500}|(?:'[^']{1,500}'|"[^"]{1,500}"|\S{0,500}[^\s'",)\]}]))""",
        r"(jdbc:oracle:\w+:[^\s/@]{1,200}/)\S{1,500}(?=@)",
        r"(^(?!jdbc:)\w+:)\S{1,500}(?=@(tcp\(|unix\(|//))",
        r"(?i)([?&](?:key|sig|(?:x-\w+-)?signature)=)[^&\s'\"]+",
        r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+",
        r"(\b(?:Bearer|Basic) )(?=[\w.~+/-]{0,200}[\d=])[\w.~+/=-]{8,}",
        r"()(?<![\w-])(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|evb_|whsec_)(?=[\w-]{0,200}[A-Z])[\w-]{30,}",
        r"()\bhf_[A-Za-z]{34}\b",
        r"(?s)()-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*",
    )
]
# A name that a value follows: password=…, "password": …, --password …, or Password: … to start a line.
_NAMED = re.compile(
    r"""(?<![\w.-])([\w.-]+) ?= ?|["']([\w.-]+)["']: ?|(?<![\w-])--(\w[\w.-]*) +(?!--)"""
    r"""|(?:^|(?<=["']))[ ]{0,20}(?P<line>[\w.-]+): +""",
    re.MULTILINE,
)
_ENCLOSED = re.compile(
    r"""b?'(\\.|[^'\\])*'?|b?"(\\.|[^"\\])*"?"""
    r"|(\{[^}]{0,500}\}+|\w*\([^)]{0,500}\)|\[[^\]]{0,500}\])(?=[\s,;)}]|$)",
    re.DOTALL,
)
_TO_LINE_END = re.compile(r"""[^\n]*[^\n'"]""")
_TO_SEMICOLON = re.compile(r"""[^;\n]*[^;\n'",)]""")
_TO_AMPERSAND = re.compile(r"""[^&\s]*[^&\s'",)]""")
_TO_SPACE = re.compile(r"""(?:(?!,\w+=)\S)*[^\s'",)}]""")
_JSON_STRING = re.compile(r'(?<!\\)"(?:\\.|[^"\\])*"')
_NUMBER = re.compile(r"-?\d{1,6}(\.\d+)?")


def masked(value: Any) -> Any:
    """A JSON value, with each secret in it replaced by the mask."""
    value = masked_shallow(value)
    if isinstance(value, dict):
        return {masked(key): masked(each) for key, each in value.items()}
    return [masked(each) for each in value] if isinstance(value, list) else value


def masked_shallow(value: Any) -> Any:
    """Masks a text, or those entries of a dict, list or tuple that are named as secrets."""
    if isinstance(value, str):
        return _masked_text(value)
    if isinstance(value, dict):
        # Lists of environment variables often have entries such as {"name": "PASSWORD", "value": …}.
        names = {"value": value.get("name", value.get("key"))}
        return {key: _under(names.get(key, key), each) for key, each in value.items()}
    if type(value) in (list, tuple):
        # Outside a list of pairs, ["token", "lemma"] may well be two columns.
        if _is_pair(value) and _kind(value[0][-100:]) == "secret":
            return _masked_item(None, value)
        return type(value)(map(_masked_item, [None, *value], value))
    return value


def _is_pair(value: Any) -> bool:
    is_two = type(value) in (list, tuple) and len(value) == 2
    return is_two and isinstance(value[0], str) and bool(re.fullmatch(r"\w[\w .-]*", value[0]))


def _masked_item(before: Any, item: Any) -> Any:
    if _is_pair(item):
        return type(item)([item[0], _under(item[0], item[1])])
    if isinstance(item, str) and (setting := re.fullmatch(r"(--[\w.-]+|[A-Z_]+)=([^;]*)", item)):
        return f"{setting[1]}={MASK}" if _is_secret(setting[1], _as_written(setting[2])) else item
    if isinstance(item, str) and isinstance(before, str) and before in ("-u", "--user", "--proxy-user"):
        return _masked_text(f"-u {item}").removeprefix("-u ")
    follows_option = isinstance(before, str) and re.fullmatch(r"--?[\w.-]+", before)
    is_option = isinstance(item, str) and item.startswith("--")
    return _under(before, item) if follows_option and not is_option else item


def _under(name: Any, value: Any) -> Any:
    return MASK if isinstance(name, str) and _is_secret(name, value) else value


def _is_secret(name: str, value: Any) -> bool:
    kind = _kind(name[-100:])
    if not kind or value is None or isinstance(value, bool):
        return False
    if isinstance(value, str):
        return bool(value.strip("*")) and not (kind == "token" and _SPECIAL_TOKEN.fullmatch(value))
    return kind == "secret" or not isinstance(value, int | float) or abs(value) >= 1e6


@lru_cache(maxsize=4096)
def _kind(name: str) -> str | None:
    """A "token" may also be a piece of text or its number in a vocabulary, so its value decides."""
    words = "_".join(_WORD.findall(name)).lower()
    if _ABOUT_A_SECRET.search(words) or _VOCABULARY.search(words):
        return None
    return "secret" if _SECRET.search(words) else "token" if _TOKEN.search(words) else None


def _masked_json_string(found: re.Match[str]) -> str:
    """JSON text inside JSON text has its quotes escaped, which hides its names."""
    try:
        inner = json.loads(found[0]) if '\\"' in found[0] else ""
        return found[0] if not inner or (hidden := _masked_text(inner)) == inner else json.dumps(hidden)
    except (ValueError, RecursionError):
        return found[0]


def _masked_text(text: str) -> str:
    text = _JSON_STRING.sub(_masked_json_string, text)
    for pattern in _IN_TEXT:
        text = pattern.sub(rf"\1{MASK}", text)
    kept, end = [], 0
    for named in _NAMED.finditer(text):
        name = next(filter(None, named.groups()))
        if named.start() < end or not _kind(name[-100:]):
            continue
        value = _ENCLOSED.match(text, named.end()) or _extent(text, named).match(text, named.end())
        if value and _is_secret(name, _as_written(value[0])):
            quote = value[0][0] if value[0][0] in "'\"" else ""
            kept += [text[end : value.start()], quote, MASK, quote]
            end = value.end()
    return "".join([*kept, text[end:]])


def _extent(text: str, named: re.Match[str]) -> re.Pattern[str]:
    """How far a value without quotes goes: in a header, a query string, a connection string or a command."""
    before = text[max(0, named.start() - 2) : named.start()].rstrip()
    if named["line"]:
        return _TO_LINE_END
    if before.endswith(("?", "&")):
        return _TO_AMPERSAND
    return _TO_SEMICOLON if before.endswith(";") or (not before and ";" in text) else _TO_SPACE


def _as_written(text: str) -> Any:
    if text.lower() in ("none", "null", "true", "false"):
        return None
    return float(text) if _NUMBER.fullmatch(text) else text.strip("'\"")
