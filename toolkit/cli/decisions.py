"""`evalbook decide`, `calibrate`, `tune decide` and `decisions ...`. Each checks its files before a model loads."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.cli import decisions_flags as flags
from toolkit.cli.parsing import Commands, in_flags
from toolkit.core.errors import InputError, NotARunError
from toolkit.core.files import check_writable, read_stream
from toolkit.core.records import CHAT_OPTIONS

if TYPE_CHECKING:
    from toolkit.backends import Backend
    from toolkit.core.records import Json
    from toolkit.decisions.examples import Examples
    from toolkit.decisions.questions import Example
    from toolkit.decisions.scaling import Scaling

READING_FLAGS = {"readout": "readout"}
RATE_LIMITED = 69
TABLE_FLAGS = {"text": "text_field", "label": "label_field", "instructions_column": "instructions_field"}
TABLE_FLAGS |= {"type": "question_type"}
TABLE_FLAGS |= {name: name for name in ("instructions", "question_id", "options", "label_base")}
TABLE_FLAGS |= {name: name for name in ("encoding", "sheet", "header")}


def register(commands: Commands) -> None:
    parser = _command(commands, "decide", decide, "answer typed questions about a state, with probabilities", None)
    flags.add_model(parser)
    parser.add_argument("--request", required=True, metavar="FILE", help="a state and its questions; - reads stdin")
    parser.add_argument("--calibration", metavar="FILE", help="written by calibrate for this model")
    parser.add_argument("--output", metavar="FILE", help="also write the answer here")
    parser.add_argument("--explain", action="store_true", help="add what each option order, or each name, gave")
    flags.add_unlabelled(parser)

    parser = _command(commands, "calibrate", calibrate, "fit a temperature to labelled decisions", "the calibration")
    flags.add_model(parser)
    flags.add_examples(parser)
    flags.add_bins(parser)
    flags.add_unlabelled(parser)
    parser.add_argument("--per-type", action="store_true", help="a temperature for each type of question")
    parser.add_argument("--bias", action="store_true", help="also a bias for each option")
    about = "keep half of the examples from the fit, for a threshold and conformal sets that meet this rate"
    parser.add_argument("--error-rate", type=flags.SHARE, metavar="RATE", help=about)

    group = _group(commands, "tune", "train an adapter")
    parser = _command(group, "decide", tune, "train a LoRA adapter on labelled decisions", "a folder or x.safetensors")
    flags.add_model(parser, server=False)
    flags.add_examples(parser)
    flags.add_tuning(parser)
    parser.set_defaults(interrupted="Run it again with --resume to continue.")

    group = _group(commands, "decisions", "benchmark a model on labelled decisions, and prepare such sets")
    parser = _command(group, "benchmark", benchmark, "measure a model on held-out decisions", "the benchmark")
    flags.add_model(parser)
    flags.add_examples(parser)
    flags.add_bins(parser)
    parser.add_argument("--calibration", metavar="FILE", help="written by calibrate for this model")
    flags.add_unlabelled(parser)
    parser.add_argument("--keep-run", metavar="FILE", help="also save the run with its rows, for decisions compare")

    parser = _command(group, "compare", compare, "set saved benchmarks side by side, and beside baselines", None)
    parser.add_argument("runs", nargs="+", metavar="FILE", help="from benchmark --keep-run; each goes by its name")
    flags.add_examples(parser, "--baselines", "to fit the commonest label and a TF-IDF classifier on: ")
    parser.add_argument("--metric", help="the one to lead with")
    parser.add_argument("--figure", metavar="PATH", help="write the figure as PDF, SVG and PNG, with its numbers")

    parser = _command(group, "split", split, "part examples into a training and a held-out set", None)
    flags.add_examples(parser)
    parser.add_argument("--holdout", type=flags.SHARE, required=True, help="the fraction held out")
    parser.add_argument("--seed", type=flags.WHOLE, required=True)
    for side in ("train", "holdout"):
        parser.add_argument(f"--{side}-output", required=True, metavar="FILE")

    parser = _command(group, "import", import_jsonl, "make examples from JSONL rows", "the examples")
    parser.add_argument("--input", required=True, metavar="FILE", help='lines of {"context", "options", "label"}')
    parser.add_argument("--encoding", help="of a file that is not UTF-8")
    flags.add_question(parser)

    parser = _command(group, "fetch", fetch, "make examples from a classification dataset on the hub", "the examples")
    for name in ("dataset", "config", "split", "text-field", "label-field"):
        parser.add_argument(f"--{name}", type=flags.TEXT, required=True)
    flags.add_question(parser)
    parser.add_argument("--count", type=flags.COUNT, required=True, help="rows to take")
    parser.add_argument("--offset", type=flags.WHOLE, default=0, help="rows to pass over first (default 0)")

    parser = _command(group, "synthesize", synthesize, "have a model write model-labelled examples", "the examples")
    flags.add_model(parser, name="--generator-model")
    parser.add_argument("--schema", required=True, metavar="FILE", help='{"domain", "questions"}')
    parser.add_argument("--per-option", type=flags.COUNT, required=True, help="states for each option")
    parser.add_argument("--retry-multiplier", type=flags.COUNT, required=True, help="tries allowed for each state")
    parser.add_argument("--temperature", type=flags.NUMBER, required=True)
    parser.add_argument("--max-tokens", type=flags.COUNT, required=True)
    parser.add_argument("--seed", type=flags.WHOLE, default=1234, help="default 1234")


def decide(arguments: Namespace) -> None:
    from toolkit import decisions
    from toolkit.decisions.examples import load_request

    piped = arguments.request == "-"
    request = load_request(read_stream(sys.stdin.buffer, "the request") if piped else Path(arguments.request))
    settings = {"calibration": _calibration(arguments), **_given(arguments, "explain")}
    settings |= _reading(arguments, request)
    _check_outputs(arguments, "output")
    with in_flags(READING_FLAGS):
        _emit(decisions.decide(_model(arguments), request, **settings), arguments.output)


def calibrate(arguments: Namespace) -> None:
    from toolkit import decisions

    examples = _examples(arguments)
    _check_outputs(arguments, "output")
    settings = _given(arguments, "ece_bins", "per_type", "bias", "error_rate") | _reading(arguments)
    with in_flags(READING_FLAGS):
        run = decisions.calibrate(_model(arguments), examples, progress=None, **settings)
    _emit(run.document, arguments.output)


def tune(arguments: Namespace) -> None:
    from toolkit import decisions

    examples = _examples(arguments)
    settings = _given(arguments, "output", "resume", *flags.TUNING) | _reading(arguments)
    with in_flags(READING_FLAGS):
        _emit(decisions.tune(_model(arguments), examples, **settings).document)


def benchmark(arguments: Namespace) -> None:
    from tqdm import tqdm

    from toolkit import decisions

    def progress(done: int, total: int) -> None:
        tqdm.write(f"benchmarking example {done} of {total}", file=sys.stderr)

    examples = _examples(arguments)
    settings = {"calibration": _calibration(arguments), **_given(arguments, "ece_bins"), **_reading(arguments)}
    _check_outputs(arguments, "output", "keep_run")
    with in_flags(READING_FLAGS):
        run = decisions.benchmark(_model(arguments), examples, progress=progress, **settings)
    _emit(run.document, arguments.output)
    if arguments.keep_run:
        run.save(arguments.keep_run)


def compare(arguments: Namespace) -> None:
    from toolkit import decisions
    from toolkit.paper import export
    from toolkit.saved import open_run

    runs, stems = {}, [Path(path).stem for path in arguments.runs]
    for stem, path in zip(stems, arguments.runs, strict=True):
        run = None
        with suppress(NotARunError):
            run = open_run(path)
        if not isinstance(run, decisions.Benchmark):
            raise InputError(f"{path} holds no benchmark's rows; decisions benchmark --keep-run FILE saves them")
        runs[stem if stems.count(stem) == 1 else path] = run
    training = _examples(arguments) if arguments.examples else None
    comparison = decisions.compare(runs, metric=arguments.metric, baselines=training)
    print(comparison.to_markdown(), *comparison.notes, sep="\n")
    if arguments.figure:
        export(comparison, arguments.figure)


def split(arguments: Namespace) -> None:
    from toolkit import decisions

    parts = decisions.split(_examples(arguments), arguments.holdout, seed=arguments.seed)
    _check_outputs(arguments, "train_output", "holdout_output")
    sides = {}
    for side, part in zip(("train", "holdout"), parts, strict=True):
        part.save(path := getattr(arguments, f"{side}_output"))
        sides[side] = {"path": path, "examples": len(part)}
    _emit({**sides, "seed": arguments.seed})


def import_jsonl(arguments: Namespace) -> None:
    from toolkit import decisions

    _check_outputs(arguments, "output")
    with in_flags({"encoding": "encoding"}):
        made = decisions.import_jsonl(arguments.input, **_given(arguments, "question_id", "instructions", "encoding"))
    _made(made, arguments)


def fetch(arguments: Namespace) -> None:
    from toolkit.decisions import importing

    _check_outputs(arguments, "output")
    names = ("config", "split", "text_field", "label_field", "question_id", "instructions", "count", "offset")
    try:
        _made(importing.fetch(arguments.dataset, **_given(arguments, *names)), arguments)
    except importing.RateLimitedError:
        arguments.error_code = RATE_LIMITED
        raise


def synthesize(arguments: Namespace) -> None:
    from toolkit.decisions import synthesis

    synthesis.read_schema(arguments.schema)
    _check_outputs(arguments, "output")
    settings = _given(arguments, "per_option", "retry_multiplier", "temperature", "max_tokens", "seed")
    _made(synthesis.synthesize(_model(arguments), arguments.schema, progress=None, **settings), arguments)


def _group(commands: Commands, name: str, about: str) -> Commands:
    parser = commands.add_parser(name, help=about, description=about)
    return parser.add_subparsers(title="commands", metavar="COMMAND", required=True)


def _command(
    commands: Commands, name: str, run: Callable[[Namespace], None], about: str, output: str | None
) -> ArgumentParser:
    parser = commands.add_parser(name, help=about, description=about)
    parser.set_defaults(run=run)
    if output:
        parser.add_argument(
            "--output", type=flags.TEXT, required=True, metavar="PATH", help=f"where to write: {output}"
        )
    return parser


def _given(arguments: Namespace, *names: str) -> "Json":
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _model(arguments: Namespace) -> "Backend":
    from toolkit.backends import backend

    given = _given(arguments, "server", "adapter", "revision", "device", "chat_template", "precision", *CHAT_OPTIONS)
    return backend(arguments.model, **(given if "server" in given else {"device": "cpu", "precision": "f32", **given}))


def _examples(arguments: Namespace, name: str = "examples", **more: object) -> "Examples":
    from toolkit.decisions import load_examples

    layout: Json = {key: getattr(arguments, flag, None) for key, flag in TABLE_FLAGS.items()} | more
    with in_flags(TABLE_FLAGS) if "examples" in arguments else nullcontext():
        return load_examples(getattr(arguments, name), **layout)


def _reading(arguments: Namespace, request: "Example | None" = None) -> "Json":
    """A table of shots for a `request` of one question answers that question."""
    settings, layout = _given(arguments, "permutations", "readout", "unlabelled"), {}
    if request and len(request.questions) == 1:
        [(key, asked)] = request.questions.items()
        layout = {"question_id": key, "instructions": asked.instructions, "type": asked.type, "options": asked.criteria}
    if arguments.shots:
        return settings | {"shots": _examples(arguments, "shots", per_label=arguments.shots_per_label, **layout)}
    if arguments.shots_per_label:
        raise InputError("--shots-per-label draws from --shots, which is not given")
    return settings


def _calibration(arguments: Namespace) -> "Scaling":
    from toolkit.decisions.scaling import Scaling

    scaling = Scaling.read(arguments.calibration)
    scaling.check_name(arguments.model)
    return scaling


def _check_outputs(arguments: Namespace, *names: str) -> None:
    """Each can be written, and is no other file of this command."""
    inputs = _given(
        arguments, "examples", "request", "calibration", "input", "schema", "adapter", "shots", "unlabelled"
    )
    taken = {Path(path).expanduser().resolve(): name for name, path in inputs.items()}
    if inputs.get("adapter", "").lower().endswith(".safetensors"):
        taken[Path(inputs["adapter"]).expanduser().resolve().with_suffix(".json")] = "adapter's sidecar"
    for name, path in _given(arguments, *names).items():
        if (other := taken.setdefault(check_writable(path).resolve(), name)) != name:
            raise InputError(f"--{name} would overwrite --{other}".replace("_", "-") + f", {path}; name another file")


def _made(examples: "Examples", arguments: Namespace) -> None:
    examples.save(arguments.output)
    _emit({"path": arguments.output, "report": examples.report})


def _emit(document: object, path: str | None = None) -> None:
    from toolkit.decisions.examples import write_document

    print(json.dumps(document, indent=2), flush=True)  # first, so that a full disk loses nothing
    if path:
        write_document(path, document)
