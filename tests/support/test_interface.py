"""The decorator `subcommand` refuses in Python what the command would."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import pytest
from torch import nn

from modeling_gpt1.support.interface import Positive, pick, refuse, subcommand, without


@dataclass
class Options:
    text_column: str | None = field(default=None, metadata={"help": "holds the texts"})
    rows: int = field(default=5, metadata={"help": "how many"})


class Keywords(TypedDict, total=False):
    text_column: str | None
    rows: Positive


@subcommand(Options, colour="color")
def echo(
    models: Sequence[Any] = (),
    *,
    color: Literal["red", "blue"] | None = None,
    seeds: Sequence[int] | None = None,
    rate: float = 1.0,
    fast: bool = False,
    **options: Unpack[Keywords],
):
    """Return the arguments."""
    logging.getLogger("modeling_gpt1.echo").info("Echoing.")
    return {"models": models, "color": color, "seeds": seeds, "rate": rate, "fast": fast, **options}


@pytest.mark.parametrize(
    ("given", "received"),
    [
        ({"colour": "red"}, {"color": "red"}),
        ({"color": None}, {"color": None}),
        ({"seeds": 1}, {"seeds": [1]}),
        ({"seeds": range(2)}, {"seeds": [0, 1]}),
        ({"models": "a"}, {"models": ["a"]}),
        ({"rate": 2}, {"rate": 2.0}),
        ({"rows": np.int64(3)}, {"rows": 3}),
        ({"text_column": 0}, {"text_column": "0"}),
    ],
    ids=str,
)
def test_a_value_arrives_in_its_plain_form(given, received):
    result = echo(**given)
    for name, value in received.items():
        assert result[name] == value
        assert type(result[name]) is type(value)


def test_a_model_with_its_tokenizer_is_one_item_of_a_list():
    pair = (nn.Identity(), "tokenizer")
    assert echo(pair)["models"] == [pair]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"color": "green"}, ValueError, "red, blue"),
        ({"rows": 0}, ValueError, "above 0"),
        ({"seeds": []}, ValueError, "at least one"),
        ({"seeds": [1, "2"]}, TypeError, "takes int"),
        ({"fast": "no"}, TypeError, "takes bool"),
        ({"rate": None}, TypeError, "takes float"),
        ({"speed": 1}, TypeError, "unexpected keyword argument 'speed'"),
        ({"color": "red", "colour": "blue"}, TypeError, "multiple values"),
    ],
)
def test_a_wrong_value_is_refused(given, error, message):
    with pytest.raises(error, match=message):
        echo(**given)


def test_the_docstring_gains_the_shared_keywords():
    assert "rows: how many" in echo.__doc__


def test_progress_goes_to_stderr_unless_the_program_has_set_up_logging(capsys, caplog, monkeypatch):
    with caplog.at_level(logging.INFO, "modeling_gpt1"):
        echo()
    assert caplog.messages == ["Echoing."]
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(logging.getLogger("modeling_gpt1"), "propagate", False)  # pytest has root handlers
    echo()
    assert capsys.readouterr().err == "Echoing.\n"


def test_keywords_are_divided_by_their_option_classes():
    keywords = {"rows": 2, "seed": 1}
    assert pick(Options, keywords) == Options(rows=2)
    assert without(keywords, Options) == {"seed": 1}


def test_only_a_given_keyword_is_refused():
    refuse("has no effect", seed=None, fast=False)
    with pytest.raises(ValueError, match="--seed has no effect"):
        refuse("has no effect", seed=0)
