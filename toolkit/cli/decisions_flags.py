"""ster's flags for `decide`, `calibrate`, `tune decide` and `decisions`. Knows nothing of what the commands do."""

import argparse
import math
from collections.abc import Callable
from typing import TypeVar

from toolkit.cli.parsing import add_chat_flags, add_table_flags

Value = TypeVar("Value")

# Left out, each takes the library's default.
TUNING = {
    "rank": "default 8",
    "alpha": "the update is scaled by alpha / rank (default 16)",
    "targets": "among query, key, value, output, gate, up and down (default query,value)",
    "layers": "all (default), or numbers and half-open ranges such as 0,8..16",
    "epochs": "default 3",
    "learning_rate": "default 1e-3",
    "batch_size": "rows in a batch (default 8)",
    "accumulation": "batches in a step (default 1)",
    "warmup_steps": "default 0",
    "max_sequence": "longer rows are skipped (default 2048)",
    "seed": "default 42",
    "checkpoint_every": "steps between checkpoints",
}


def checked(kind: Callable[[str], Value], test: Callable[[Value], bool], words: str) -> Callable[[str], Value]:
    def parse(text: str) -> Value:
        try:
            if test(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {words}, not {text!r}")

    return parse


COUNT = checked(int, lambda value: value > 0, "a whole number from 1")
WHOLE = checked(int, lambda value: value >= 0, "a whole number from 0")
POSITIVE = checked(float, lambda value: 0 < value < math.inf, "a number above 0")
NUMBER = checked(float, lambda value: 0 <= value < math.inf, "a number from 0")
SHARE = checked(float, lambda value: 0 < value < 1, "strictly between 0 and 1")
TEXT = checked(str, lambda value: bool(value.strip()), "a text that is not blank")


def bins(text: str) -> int:
    if (count := checked(int, lambda value: value <= 1_000_000, "a whole number up to a million")(text)) < 1:
        raise argparse.ArgumentTypeError("the expected calibration error needs at least one bin")
    return count


def add_model(parser: argparse.ArgumentParser, *, name: str = "--model", server: bool = True) -> None:
    group = parser.add_argument_group("model")
    add = group.add_argument
    add(name, dest="model", type=TEXT, required=True, metavar="MODEL", help="a hub id or a folder")
    add("--revision", help="a branch, tag or commit on the hub")
    add("--device", help="cpu (default), cuda or mps")
    add("--chat-template", choices=("auto", "off"), help="default auto")
    add("--precision", choices=("f32", "f16", "bf16"), help="default f32")
    if name == "--model":
        add("--permutations", type=WHOLE, default=0, help="option orders for each question; 0, the default, is all")
        add("--readout", choices=("letters", "names"), help="default letters; names takes any number of options")
        add("--shots", metavar="FILE", help="labelled examples to put in the prompt, read as --examples is")
        add("--shots-per-label", type=COUNT, metavar="N", help="take only this many of them for each label")
    if server:
        add("--server", metavar="URL", help="an OpenAI-compatible server that has the model under that name")
        add("--adapter", help="a PEFT folder, or a .safetensors file with its .json sidecar")
        add_chat_flags(group)


def add_examples(parser: argparse.ArgumentParser, flag: str = "--examples", about: str = "") -> None:
    """Under another flag, they may be left out."""
    group = parser.add_argument_group("examples")
    add = group.add_argument
    about = f"{about}ster's JSON, a table with a text and a label column, or demo"
    add(flag, dest="examples", required=flag == "--examples", metavar="FILE", help=about)
    add("--text-field", nargs="+", metavar="NAME", help="a table's text column, or several")
    add("--label-field", metavar="NAME", help="a table's label column")
    add("--instructions", type=TEXT, help="the question that a table's labels answer")
    add("--instructions-field", metavar="NAME", help="a column that holds each row's question")
    add("--question-id", type=TEXT, help="what to call that question (default label)")
    add("--question-type", choices=("choice", "score", "noul"), help="default noul for yes/no labels, else choice")
    add("--options", nargs="+", metavar="NAME", help="its options; for a score, lowest first")
    add("--label-base", type=int, choices=(0, 1), help="what numeric labels count options from")
    add_table_flags(group)


def add_unlabelled(parser: argparse.ArgumentParser) -> None:
    about = "texts over which to correct the model's prior: a table, or a .txt file with one a line"
    parser.add_argument("--unlabelled", metavar="FILE", help=about)


def add_bins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ece-bins", type=bins, required=True, metavar="BINS", help="equal-width bins for the ECE")


def add_question(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--question-id", type=TEXT, required=True)
    parser.add_argument("--instructions", type=TEXT, required=True, help="the question that the labels answer")


def add_tuning(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    kinds = {"alpha": POSITIVE, "learning_rate": POSITIVE, "warmup_steps": WHOLE, "seed": WHOLE}
    for name, about in TUNING.items():
        kind = TEXT if name in ("targets", "layers") else kinds.get(name, COUNT)
        add(f"--{name.replace('_', '-')}", type=kind, help=about)
    about = "continue from this checkpoint or adapter; alone, from this run's last checkpoint"
    add("--resume", nargs="?", const=True, default=False, metavar="PATH", help=about)
