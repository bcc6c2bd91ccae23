"""docs/api.md is a promise: all that it names exists, with its arguments in their places, and nothing is left off."""

import argparse
import ast
import doctest
import inspect
import pkgutil
import re

import pytest

import toolkit as tk
from tests.shared import ROOT
from toolkit.backends.local import LocalBackend
from toolkit.backends.server import ServerBackend
from toolkit.backends.vllm import VllmBackend
from toolkit.cli import make_parser

PAGE = "".join(re.findall(r"```text\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S))
PACKAGES = "backends runs evaluation tasks suites tail diff decisions metrics widgets"


def promised():
    owner = ""
    for name, arguments in re.findall(r"([\w.]+)(?:\(([^)]*)\))?", PAGE):
        owner = owner if name.startswith(".") else name
        yield owner + name * name.startswith("."), re.findall(r"[\w*]+", arguments)


def resolve(name):
    return pkgutil.resolve_name(name.replace("tk.", "toolkit.", 1))


@pytest.mark.parametrize(("name", "arguments"), promised(), ids=lambda value: value if isinstance(value, str) else "")
def test_it_exists_with_its_arguments(name, arguments):
    found = resolve(name)
    if not callable(found) or (inspect.isclass(found) and not arguments):
        assert not arguments
        return
    parameters = [one for one in inspect.signature(found).parameters.values() if one.name != "self"]
    known = {one.name for one in parameters}
    if found is tk.backend:
        known.update(*(inspect.signature(kind).parameters for kind in (LocalBackend, ServerBackend, VllmBackend)))
    placed = arguments[: [*arguments, "*"].index("*")]
    assert [one.name for one in parameters if one.kind != one.KEYWORD_ONLY][: len(placed)] == placed
    assert set(arguments) - {"*"} <= known
    needed = {one.name for one in parameters if one.default is one.empty and not one.kind.name.startswith("VAR")}
    assert needed <= set(arguments), "a new argument needs a default"


def test_all_that_a_package_exports_is_on_the_page():
    listed = [resolve(name) for name, _ in promised()]
    packages = [tk, *(resolve(f"tk.{name}") for name in PACKAGES.split())]
    packages += [tk.widgets.tail, tk.widgets.diff, tk.widgets.decisions, tk.widgets.study, tk.widgets.judge]
    exported = {f"{one.__name__}.{name}": getattr(one, name) for one in packages for name in one.__all__}
    assert [name for name, it in exported.items() if not inspect.ismodule(it) and it not in listed] == []


def flags(parser):
    for action in parser._actions:
        yield from (f"{parser.prog} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            yield from (line for command in action.choices.values() for line in flags(command))


def test_no_command_or_flag_disappears():
    lines = (line.split(": ") for line in (ROOT / "tests/fixtures/flags.txt").read_text().splitlines())
    kept = {f"{command} {flag}" for command, listed in lines for flag in listed.split()}
    assert len(kept) > 200 and kept - set(flags(make_parser())) == set()


FUNCTIONS = [name for name, _ in promised() if callable(found := resolve(name)) and not inspect.isclass(found)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_names_each_parameter_and_the_result_with_an_example(name):
    function = resolve(name)
    signature, text = inspect.signature(function), inspect.getdoc(function) or ""
    sections = dict(re.findall(r"^(\w+):\n((?:    .*\n?)+)", text, re.M))
    labels = re.findall(r"^    ([\w*, ]+):", sections.get("Args", ""), re.M)
    assert set(signature.parameters) - {"self"} <= set(re.findall(r"\w+", " ".join(labels)))
    assert signature.return_annotation in (None, "None") or sections.keys() & {"Returns", "Yields"}
    examples = doctest.DocTestParser().get_examples(sections.get("Example", ""))
    assert examples
    for example in examples:
        compile(example.source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
