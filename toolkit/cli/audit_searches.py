"""The flags of `locate` and `scan`, as commands of their own and as steps of `evalbook audit`. Opens no model."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.cli.parsing import Group, one_line
from toolkit.core.errors import InputError

if TYPE_CHECKING:
    from toolkit.backends import Backend
    from toolkit.diff import Location, Scan
    from toolkit.runs import Run

Searcher = Callable[["Backend", "Backend"], "Location | Scan"]


def add_locate_flags(group: Group) -> None:
    add = group.add_argument
    add("--texts", metavar="PATH", help="to locate the KL on: a text file, a folder, or a table with a column `text`")


def add_scan_flags(group: Group) -> None:
    add = group.add_argument
    add("--budget", type=int, metavar="N", help="the most words to scan, common ones first (default: all)")
    add("--phrase", action="append", default=[], metavar="TEXT", help="a phrase of your own to scan; may be repeated")
    add("--phrases", metavar="FILE", help="a text file of such phrases, one on each line")
    add("--suspects", type=int, default=20, metavar="N", help="words that are tried alone (default %(default)s)")


def locator(a: argparse.Namespace) -> Searcher:
    """Its files are read now, before any model is."""
    from toolkit.diff import Audit, locate
    from toolkit.diff.passages import read_source
    from toolkit.saved import open_run

    source = a.texts and Path(a.texts)
    if (flips := vars(a).get("flips")) and not isinstance(source := open_run(flips), Audit):
        raise InputError(f"{flips} is not an audit; give the report.json of `evalbook audit`")
    units = read_source(source)
    texts = source if flips else [unit["text"] for unit in units]
    return lambda base, candidate: locate(base, candidate, texts, progress=None)


def scanner(a: argparse.Namespace) -> Searcher:
    from toolkit.core.files import decode, read_bytes
    from toolkit.diff.scanning import check_request, scan

    path = a.phrases and Path(a.phrases).expanduser()
    phrases = [*a.phrase, *(decode(read_bytes(path), path, None).splitlines() if path else [])]
    check_request(phrases, None, a.budget, a.suspects)
    return lambda base, candidate: scan(base, candidate, phrases, budget=a.budget, suspects=a.suspects, progress=None)


def show(run: "Run") -> None:
    print(one_line(run.headline))
    if len(table := run.display_table()):
        print(table.to_string(index=False))
    for note in run.notes:
        print(one_line(note))
