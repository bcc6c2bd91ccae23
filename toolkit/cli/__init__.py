"""The `evalbook` command. Parses arguments and prints; knows nothing of how anything is computed.

Each module in COMMANDS has `register(commands)`, which adds its parsers with a `run` default, and imports the
library only inside `run`, so that `--help` and usage errors come at once.
"""

import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.metadata import version

from toolkit.cli.parsing import Parser, message_line
from toolkit.cli.terminal import Outlet, ending_gently
from toolkit.core.errors import EvalbookError

COMMANDS = ("init", "eval", "simulate", "tail", "audit", "decisions", "checkup")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = Namespace(error_code=1, interrupted="Run it again to continue.")
    with (
        redirect_stdout(Outlet(sys.stdout, harmless=BrokenPipeError)),
        redirect_stderr(Outlet(sys.stderr, harmless=OSError)),
        warnings.catch_warnings(),
        ending_gently(),
    ):
        warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
        try:
            _parse(sys.argv[1:] if argv is None else argv, arguments)
            return arguments.run(arguments) or 0
        except KeyboardInterrupt as interrupt:
            _say(f"Interrupted. {_kept(interrupt)}{arguments.interrupted}")
            return 130
        except (EvalbookError, OSError) as error:
            advice = f". {kept}{arguments.interrupted}" if (kept := _kept(error)) else ""
            _say(f"Error: {error}{advice}")
        except MemoryError:
            _say("Error: out of memory; ask for less at a time, or use a smaller model")
        except RuntimeError as error:  # pathlib's, from any of the many places that read a path
            if "home directory" not in str(error):
                raise
            _say("Error: a path starts with ~NAME, and there is no such user; for your own folder, write ~/")
        return arguments.error_code


def make_parser() -> Parser:
    parser = Parser(prog="evalbook", description="Say, in a paper, how good a language model is.")
    parser.add_argument("--version", action="version", version=f"evalbook {version('evalbook')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        import_module(f"toolkit.cli.{name}").register(commands)
    return parser


def _parse(argv: Sequence[str], arguments: Namespace) -> None:
    parser = make_parser()
    if any(re.search("[\ud800-\udfff]", word) for word in argv):
        parser.error("an argument is not UTF-8 text; check the terminal's encoding, or rename the file")
    parsed, unknown = parser.parse_known_args(argv)
    vars(arguments).update(vars(parsed))
    if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:  # a value may be a key
        keys = "; a key goes in the variable EVALBOOK_API_KEY" * any("key" in flag.lower() for flag in flags)
        parser.error(f"unrecognized arguments: {' '.join(flags)}{keys}")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")


def _kept(ending: BaseException) -> str:
    part = getattr(getattr(ending, "partial", None), "provenance", {}).get("partial")
    return "{done} of {planned} are done. ".format(**part) if part else ""


def _say(message: str) -> None:
    print(message_line(message), file=sys.stderr)
