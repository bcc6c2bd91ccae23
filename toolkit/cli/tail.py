"""The flags of `evalbook tail build` and `evalbook tail eval`: all of TAIL's, and a few more."""

import argparse
import sys
from collections.abc import Sequence

from toolkit.cli.parsing import Commands, add_chat_flags

ROUTING = (
    "A model is reached through the API with --use_api, with --server, or if its name is neither a folder nor "
    "owner/name. Otherwise it runs here."
)


def register(commands: Commands) -> None:
    about = "build a long-context benchmark from your documents, or test a model on one"
    steps = commands.add_parser("tail", help=about, description=about).add_subparsers(metavar="STEP", required=True)

    about = "write, plant or take your own questions on your documents, and lay them out at each length and depth"
    parser = steps.add_parser("build", help=about, description=about, epilog=ROUTING)
    add = parser.add_argument
    add("--raw_document_path", required=True, nargs="+", metavar="PATH", help='[{"text": ...}], text, PDF or folders')
    add("--QA_save_path", required=True, metavar="PATH", help="in TAIL's layout; NAME.evalbook.json goes beside it")
    add("--document_length", type=int, nargs="+", default=[800], metavar="N", help="in tokens (default 800)")
    add("--depth_list", type=int, nargs="+", default=[45], metavar="N", help="in percent (default 45)")
    add("--gen_QA_model_name", metavar="NAME", help="the writer (default gpt-4o, if one is needed); none plants facts")
    add("--checker_model_name", metavar="NAME", help="checks the questions (default: the writer)")
    add("--checker_server", metavar="URL", help="default: --server; local runs the checker here")
    add("--checker_api_key_env", metavar="NAME", help="the variable with its key; the writer's goes to no other server")
    add("--questions", default="10", metavar="N|PATH", help="how many (default 10), or your own with their evidence")
    add("--questions_encoding", metavar="NAME", help="of a file of questions that is not UTF-8")
    add("--questions_sheet", metavar="NAME", help="of an Excel workbook of questions")
    add("--kind", nargs="+", help="of planted questions: lookup (default), no_overlap, multi_hop, count or single")
    add("--rivals", type=int, metavar="N", help="planted facts beside the right one, each with an option (default 5)")
    add("--attempts", type=int, default=20, metavar="N", help="most candidates for each question wanted (default 20)")
    add("--tokenizer", metavar="NAME", help="a hub id or folder, to count lengths in (default: SmolLM2's)")
    add("--encoding", help="of documents that are not UTF-8")
    add("--sheet", help="of an Excel workbook of documents")
    add("--compact", action="store_true", help="write only evalbook's small file, at --QA_save_path")
    _add_model_flags(parser)
    parser.set_defaults(run=run, step="build")

    about = "test a model at each length and depth, and draw the result"
    parser = steps.add_parser("eval", help=about, description=about, epilog=ROUTING)
    add = parser.add_argument
    add("--QA_save_path", default="/data/QA.json", metavar="PATH", help="from build or TAIL (default %(default)s)")
    add("--test_result_save_dir", required=True, metavar="DIR", help="made if it is not there")
    add("--test_model_name", default="gpt-4o", metavar="NAME", help="default gpt-4o")
    add("--test_doc_length", type=int_or_all, nargs="+", default=[8000], metavar="N", help="or all (default 8000)")
    add("--test_depth_list", type=int_or_all, nargs="+", default=[30, 70], metavar="N", help="or all (default 30 70)")
    add("--method", choices=("generate", "greedy", "likelihood", "letters"), default="generate")
    add("--samples", type=int, metavar="N", help="replies to each window (default 5)")
    add("--temperature", type=float, metavar="T", help="default 0.8")
    _add_model_flags(parser)
    parser.set_defaults(run=run, step="evaluate")


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--use_api", action="store_true", help="use the server at OPENAI_BASE_URL, or else OpenAI's")
    add("--server", "--server_url", "--base_url", metavar="URL", help="OpenAI-compatible; commas between several")
    add("--threads", type=int, default=8, metavar="N", help="requests in flight on a server (default 8)")
    add("--max_tokens", type=int, metavar="N", help="in a reply (default: a short one here, no cap on a server)")
    add("--precision", choices=("f32", "f16", "bf16"), help="of a model run here")
    engines = ("auto", "transformers", "vllm")
    add("--engine", choices=engines, default="auto", help="of a model run here; auto is vLLM where that is installed")
    add_chat_flags(parser.add_argument_group("thinking and templates"))
    add("--seed", type=int, default=1234, help="default 1234")


def int_or_all(value: str) -> int | None:
    return None if value.lower() == "all" else int(value)


def run(arguments: argparse.Namespace) -> int:
    from toolkit.cli import tail_run

    return getattr(tail_run, arguments.step)(arguments)


def build_main(argv: Sequence[str] | None = None) -> int:
    """`tail-cli.build`"""
    return _main("build", argv)


def eval_main(argv: Sequence[str] | None = None) -> int:
    """`tail-cli.eval`"""
    return _main("eval", argv)


def _main(step: str, argv: Sequence[str] | None) -> int:
    from toolkit.cli import main

    return main(["tail", step, *(sys.argv[1:] if argv is None else argv)])
