"""`evalbook init`."""

import argparse
from pathlib import Path

from toolkit.cli.parsing import Commands

PACKAGE = Path(__file__).parent.parent
FILES = ("notebooks/*.ipynb", "data/README.md", "figures/README.md")


def register(commands: Commands) -> None:
    about = "lay out notebooks/, data/ and figures/ in a folder, overwriting nothing"
    parser = commands.add_parser("init", help=about, description=about)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from toolkit.core.files import write_atomically

    origin = PACKAGE / "starter" if (PACKAGE / "starter").is_dir() else PACKAGE.parent  # a wheel, or a checkout
    for source in (path for pattern in FILES for path in sorted(origin.glob(pattern))):
        target = arguments.folder.expanduser() / source.relative_to(origin)
        if target.exists() or target.is_symlink():
            print(f"kept    {target}")
        else:
            print(f"created {write_atomically(target, source.read_bytes())}")
    print("Start `jupyter lab` in that folder (`pip install jupyterlab` brings it), open a notebook and Run All Cells.")
