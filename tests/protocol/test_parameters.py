"""The client and the commands offer the parameters that the protocol declares."""

import inspect
import typing

import pytest

from evalbook.cli import main
from evalbook.client import Client
from evalbook.protocol import parameters

# The client pages and picks formats by itself.
ITS_OWN = {"project", "cursor", "format", "boards"}


def keyword_arguments(method):
    """Each argument's type by its name, with those of `**options` spelled out."""
    found = {}
    for argument in inspect.signature(
        method, eval_str=True, locals={"Unpack": typing.Unpack}
    ).parameters.values():
        if argument.kind is argument.VAR_KEYWORD:
            found |= typing.get_type_hints(typing.get_args(argument.annotation)[0])
        elif argument.name != "self":
            found[argument.name] = argument.annotation
    return found


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in choices(part)]


@pytest.mark.parametrize(
    ("method", "question", "beside"),
    [
        (Client.runs, parameters.RUNS, set()),
        (Client.pairs, parameters.PAIRS, {"run"}),
        (Client.metrics, parameters.METRICS, {"run"}),
        (Client.explain, parameters.EXPLAIN, {"run"}),
        (Client.compare, parameters.COMPARE, set()),
        (Client.compare_pairs, parameters.COMPARE_PAIRS, set()),
        (Client.segments, parameters.SEGMENTS, set()),
        (Client.leaderboard, parameters.LEADERBOARD, set()),
        (Client.summary, parameters.SUMMARY, set()),
        (Client.history, parameters.HISTORY, set()),
        (Client.drift, parameters.DRIFT, set()),
        (Client.models, parameters.MODELS, set()),
        (Client.gate, parameters.GATE, {"rules"}),
        (Client.watch, parameters.WATCH, {"watch"}),
    ],
)
def test_the_client_takes_each_parameter_and_no_other(method, question, beside):
    taken = {name: choices(type) for name, type in keyword_arguments(method).items()}
    declared = {each.name: list(each.choices) for each in question if each.name not in ITS_OWN}
    assert {name: taken[name] for name in taken.keys() - ITS_OWN - beside} == declared


def test_a_command_shows_a_parameters_choices_and_help():
    (option,) = (each for each in main.commands["gate"].params if each.name == "variance")
    assert list(option.type.choices) == ["acf", "bartlett"]
    assert option.help == "The variance of the Diebold-Mariano test."
