"""Parsing of option values from the command line."""

import json
import shlex

import click
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from dgbt.cli.flags import CommandWithOptions
from dgbt.cli.options_reference import render_options_reference
from dgbt.errors import OptionError
from dgbt.options import TrainOptions
from dgbt.options.parsing import parse_filters, parse_names


@click.command(cls=CommandWithOptions, options_class_name="TrainOptions")
@click.argument("data", nargs=-1)
def return_options(data, options):
    """Return the parsed options, and the positional arguments if there are any."""
    return {"data": data, **options} if data else options


def parse_flags(command_line):
    """Return the keyword arguments that the flags in `command_line` produce."""
    return return_options.main(shlex.split(command_line), standalone_mode=False)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("", {}),
        ("--max-features 1", {"max_features": 1}),
        ("--max-features 1.0", {"max_features": 1.0}),
        ("--max-features=.5", {"max_features": 0.5}),
        ("--max-features sqrt", {"max_features": "sqrt"}),
        ("--max-depth None --seed none", {"max_depth": None, "seed": None}),
        ("--weight none --offset 2024", {"weight": "none", "offset": "2024"}),
        ("--bootstrap lake/ --no-midpoint", {"data": ("lake/",), "bootstrap": True, "midpoint": False}),
        ("--midpoint False", {"midpoint": False}),
        ("--exclude 'a, b' --exclude 7", {"exclude": ["a", "b", "7"]}),
        ("""--exclude '"a,b",c' --exclude '[kg]' --exclude '[1]'""", {"exclude": ["a,b", "c", "[kg]", "[1]"]}),
        ("--monotone age=1,debt=-1 --monotone 'a b=0'", {"monotone": {"age": 1, "debt": -1, "a b": 0}}),
        ("""--monotone '{"a=b": 1}'""", {"monotone": {"a=b": 1}}),
        ("--class-weight balanced", {"class_weight": "balanced"}),
        ("--class-weight '{0: 1, 1: 2.5}'", {"class_weight": {0: 1, 1: 2.5}}),
        ("--interactions a,b --interactions c", {"interactions": [["a", "b"], ["c"]]}),
        ("""--interactions '[["a", "b"], ["c"]]'""", {"interactions": [["a", "b"], ["c"]]}),
        ("--storage-options anon=true,token=abc==", {"storage_options": {"anon": True, "token": "abc=="}}),
        ("--scheduler tls://a:1 --memory-limit 4GB", {"client": "tls://a:1", "memory_limit": "4GB"}),
        ("--valid a,b.parquet", {"valid": "a,b.parquet"}),
        ("--sample-column s --analysis-code 01", {"sample_column": "s", "analysis_code": "01"}),
    ],
)
def test_flags_parse_to_keyword_arguments(command_line, expected):
    options = parse_flags(command_line)
    assert options == expected
    for name, value in options.items():
        assert type(value) is type(expected[name])


@given(st.lists(st.text()))
@settings(derandomize=True, max_examples=50)
def test_json_list_preserves_any_names(columns):
    assert parse_names([json.dumps(columns)]) == columns


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["year>=2024"], [("year", ">=", 2024)]),
        (["zip=01234, day < 2024-01-01"], [("zip", "==", "01234"), ("day", "<", "2024-01-01")]),
        (["days in arrears > -1.5 AND city != New York"], [("days in arrears", ">", -1.5), ("city", "!=", "New York")]),
        (["""a not  in (1, "2", 'x,)', y z)"""], [("a", "not in", [1, "2", "x,)", "y z"])]),
        (['''"a<b" = "Trinidad and Tobago"'''], [("a<b", "==", "Trinidad and Tobago")]),
        (["state = OR or state = IN"], [[("state", "==", "OR")], [("state", "==", "IN")]]),
        (["a=1 or a=2", "b=true"], [[("a", "==", 1), ("b", "==", True)], [("a", "==", 2), ("b", "==", True)]]),
        (["[('a', 'in', [1, 2])]", '["b", "<", 3]'], [("a", "in", [1, 2]), ("b", "<", 3)]),
    ],
)
def test_filters_parse_to_arrow_format(texts, expected):
    assert parse_filters(texts) == expected


@pytest.mark.parametrize("text", ["year", "a => 1", "a = 1,000", "c = Trinidad and Tobago", "a = x & b", "a=", "[1]"])
def test_ambiguous_filters_raise(text):
    with pytest.raises(OptionError, match="filters"):
        parse_filters([text])


@pytest.mark.parametrize(
    ("unknown_flag", "suggestion"), [("--num-leaves", "--max-leaves"), ("--max-dept", "--max-depth")]
)
def test_unknown_flag_error_suggests_flag(unknown_flag, suggestion):
    result = CliRunner().invoke(return_options, [unknown_flag, "3"])
    assert result.exit_code == 2
    assert suggestion in result.stderr


def test_options_reference_has_row_for_every_option():
    reference = render_options_reference()
    for name, field in TrainOptions.model_fields.items():
        assert reference.count(f"\n| `{name}` |") == 1
        assert field.description in reference
