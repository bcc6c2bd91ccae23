"""The flags of `evalbook eval`: all of llama-eval's, and a few more."""

import argparse

from toolkit.cli.parsing import Commands, add_chat_flags, add_dataset_flags


def register(commands: Commands) -> None:
    about = "evaluate a model on a benchmark or on your own questions"
    parser = commands.add_parser("eval", help=about, description=about)
    model = parser.add_argument_group("model")
    add = model.add_argument
    add("--model", help="its name on the server (default llama); with --local, a hub id or folder")
    add("--server", type=texts, default="http://localhost:8033", help="URLs, with commas between (default %(default)s)")
    add("--server-name", type=texts, help="a label for each server")
    add(
        "--threads",
        type=counts,
        default="32",
        help="requests in flight: one count, or one for each server (default 32)",
    )
    add("--timeout", type=float, default=3600, help="seconds to wait for one reply (default 3600)")
    add("--retries", type=int, default=5, help="of a request that fails (default 5)")
    add(
        "--api-key-env",
        metavar="NAME",
        help="the variable with the key (default EVALBOOK_API_KEY, then OPENAI_API_KEY)",
    )
    add("--local", action="store_true", help="run the model here, on transformers")
    add_chat_flags(model)
    add_dataset_flags(parser)
    add = parser.add_argument_group("asking").add_argument
    add("--n_cases", type=int, help="tasks to run; more than the dataset holds makes repeats (default: its size)")
    add("--n_predict", "--max-tokens", type=int, default=-1, help="most tokens in a reply (default -1, no cap)")
    for name, kind in [("temperature", float), ("top-k", int), ("top-p", float), ("min-p", float)]:
        add(f"--{name}", type=kind, help="sent only if given")
    add("--method", choices=("generate", "likelihood", "letters"), help="default: the task's own")
    add("--system", help="a system prompt")
    add("--prompt", metavar="TEMPLATE", help="with {question} and, for options, {choices}")
    add = parser.add_argument_group("grading").add_argument
    add(
        "--grader-type",
        choices=("regex", "cli", "llm"),
        help="regex: the rules; cli: a script; llm (default): the rules, then a model where they find no answer",
    )
    add(
        "--grader-kind", choices=("integer", "number", "choice", "math", "exact"), help="default: from the gold answers"
    )
    add("--allow-code-execution", action="store_true", help="run the model's code for humaneval; there is no sandbox")
    add("--grader-script", metavar="PATH", help="run as PATH --answer REPLY --expected GOLD; exit 0 is right")
    add("--rubric", metavar="TEXT", help="have the grader model judge by these words, or by a name such as helpful")
    add("--rubric-scale", metavar="LOW-HIGH", help="such as 1-5 (default: pass or fail)")
    add("--grader-server", "--judge-server", metavar="URL", help="default: the first server")
    add("--grader-api-key-env", metavar="NAME", help="the variable with the grader server's key; else it gets none")
    add("--grader-model", "--judge-model", metavar="NAME", help="default: --model")
    add = parser.add_argument_group("output").add_argument
    add(
        "--output",
        default="llama-eval-state.json",
        help="the state file; the report is this plus .html (default %(default)s)",
    )
    add("--resume", action="store_true", help="continue the state file, with its questions, sampling and grader")
    add("--verbose", action="store_true", help="also print each task's gold, reply, answer and status")
    parser.set_defaults(dataset=None)  # so that a state file is held only to a dataset that was named
    parser.set_defaults(run=run, interrupted="Add --resume to continue.")


def texts(value: str) -> list[str]:
    return [part.strip() for part in value.split(",") if part.strip()]


def counts(value: str) -> list[int]:
    return [int(part) for part in texts(value)]


def run(arguments: argparse.Namespace) -> int:
    from toolkit.cli.eval_run import evaluate

    return evaluate(arguments)
