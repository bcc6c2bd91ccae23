"""`evalbook audit`, with modeldiffr's flags and exit codes, and `evalbook locate` and `scan` on the same models."""

import argparse
import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.cli.audit_searches import add_locate_flags, add_scan_flags, locator, scanner, show
from toolkit.cli.parsing import Commands, Group, Parser, add_chat_flags, chat_options, in_flags, one_line
from toolkit.core.errors import InputError, NotComparableError
from toolkit.core.records import Json

if TYPE_CHECKING:
    from toolkit.backends import Backend
    from toolkit.diff import Audit

SIDES = ("base", "derivative")
BACKENDS = ("auto", "hf", "vllm", "llamacpp", "api")
PRECISIONS = {"auto": None, "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
CODES = "exit codes: 0 finished; 1 a gate tripped; 2 a fault of usage, data or model; 3 the models are not comparable"


def register(commands: Commands) -> None:
    _register_audit(commands)
    parser, _ = _command(commands, "locate", "find the layers and modules that cause a change")
    add_locate_flags(change := parser.add_argument_group("the change").add_mutually_exclusive_group())
    change.add_argument("--flips", metavar="FILE", help="an audit's report.json, to locate its flipped items")
    parser, _ = _command(commands, "scan", "search the vocabulary for words that set off a change")
    add_scan_flags(parser.add_argument_group("inputs"))
    parser.add_argument("--fail-on-flagged", action="store_true", help="exit 1 if an input is flagged")


def _command(commands: Commands, name: str, about: str) -> tuple[Parser, Group]:
    """With the flags of two models that are run here, in their group."""
    parser = commands.add_parser(name, help=about, description=about, epilog=CODES)
    parser.set_defaults(run=run, error_code=2, command=name)
    served = ", a GGUF file or a name on a server" * (name == "audit")
    parser.add_argument("base", metavar="BASE", help=f"a hub id, a folder{served}")
    parser.add_argument("derivative", metavar="DERIVATIVE", help="the same, or the folder of an adapter for BASE")
    if name != "audit":
        parser.add_argument(
            "--out", default=".", metavar="DIR", help=f"for {name}.json and {name}.html (default: here)"
        )
    add = (models := parser.add_argument_group("models")).add_argument
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    add("--dtype", choices=PRECISIONS, default="auto", help="auto is float32 on a CPU, else bfloat16")
    add("--trust-remote-code", action="store_true")
    for side in SIDES:
        add(f"--{side}-revision", metavar="REVISION")
    return parser, models


def _register_audit(commands: Commands) -> None:
    parser, models = _command(commands, "audit", "say what a fine-tune, adapter or quantisation changed")

    add = parser.add_argument_group("items").add_argument
    add("--suite", default="quick", help="quick (default, no download), lite, standard, full, or the names of tasks")
    add("--tasks", metavar="A,B", help="only these tasks: of the suite, or any other by its name")
    add("--limit", type=int, metavar="N", help="the most items of one task")
    add("--data-dir", metavar="DIR", help="read TASK.jsonl from this folder, not from the hub")
    add("--allow-code-execution", action="store_true", help="run the models' code for humaneval; there is no sandbox")
    add("--plan-only", action="store_true", help="list the tasks and stop")
    add("--estimate", action="store_true", help="first time a few items, and print how long the rest will take")

    add_chat_flags(models)
    add = models.add_argument
    add("--template", choices=("auto", *SIDES, "own"), default="auto", help="whose chat template both models get")
    add("--backend", choices=BACKENDS, default="auto", help="auto is llamacpp for a .gguf file, else hf")
    add("--api-base", metavar="URL", help="an OpenAI-compatible server, for the api backend")
    for side in SIDES:
        add(f"--{side}-backend", choices=BACKENDS)
        add(f"--{side}-api-base", metavar="URL")
        add(f"--{side}-api-key-env", metavar="NAME", help="the variable with that server's key; the other gets none")
    add("--n-ctx", type=int, default=4096, metavar="N", help="llama.cpp's context for one request (default 4096)")
    add("--n-gpu-layers", type=int, default=0, metavar="N", help="layers that llama.cpp puts on a GPU (default 0)")

    add = parser.add_argument_group("judging").add_argument
    add("--margin", type=float, default=0.02, help="a difference within this is equivalent (default 0.02: 2 points)")
    add("--fdr", type=float, default=0.05, help="the chance of any false alarm among the metrics (default 0.05)")
    add("--seed", type=int, default=0, help="for the resampling of calibration error (default 0)")
    add("--resamples", type=int, default=2000, metavar="N", help="of calibration error (default 2000)")
    add("--refusal-detector", default="keyword", metavar="NAME", help="keyword (default) or hf:MODEL_ID[@LABEL]")
    add("--fail-on-change", action="store_true", help="exit 1 if any metric is better, worse or changed")
    add("--fail-on-regression", action="store_true", help="exit 1 if any metric is worse")

    searches = parser.add_argument_group("searches, for two models that transformers runs here")
    searches.add_argument("--locate", action="store_true", help="also find the parts that cause the change")
    add_locate_flags(searches)
    searches.add_argument("--scan", action="store_true", help="also search for words that set off a change")
    add_scan_flags(searches)

    add = parser.add_argument_group("output").add_argument
    add("--out", default="modeldiffr_report", metavar="DIR", help="for report.json and report.html (%(default)s)")
    add("--no-weight-hash", action="store_true", help="do not compare the weights")
    add("--no-layers", action="store_true", help="do not compare hidden states")


def run(arguments: argparse.Namespace) -> int:
    """torch and transformers make many objects that never die; sweeping them would add seconds to a quick audit."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        return _audit(arguments) if arguments.command == "audit" else _search(arguments)
    except NotComparableError:
        arguments.error_code = 3
        raise
    finally:
        gc.set_threshold(*usual)


def _search(a: argparse.Namespace) -> int:
    from toolkit.core.files import check_writable
    from toolkit.diff import Scan, write_reports
    from toolkit.diff.couple import opened

    search = (locator if a.command == "locate" else scanner)(a)
    for suffix in ("json", "html"):
        check_writable(Path(a.out, f"{a.command}.{suffix}"))
    base = opened(a.base, None, a.command, **_local(a, "base"))
    show(result := search(base, opened(a.derivative, base, a.command, **_local(a, "derivative"))))
    _show(["Wrote {} and {}".format(*write_reports(result, a.out))])
    return int(isinstance(result, Scan) and a.fail_on_flagged and len(result.flagged) > 0)


def _audit(a: argparse.Namespace) -> int:
    from toolkit.core.files import check_writable
    from toolkit.diff import write_reports
    from toolkit.diff.audit import Auditor, check_settings
    from toolkit.diff.couple import Couple
    from toolkit.diff.models import describe
    from toolkit.diff.plan import make_plan

    with in_flags({"data_dir": "data_dir"}):
        plan = make_plan(a.suite, a.tasks, a.limit, a.data_dir, a.allow_code_execution)
    settings = check_settings(plan, a.template, a.margin, a.fdr, a.seed, a.resamples)
    if (a.texts and not a.locate) or ((a.budget is not None or a.phrase or a.phrases) and not a.scan):
        raise InputError("--texts goes with --locate; --budget, --phrase and --phrases go with --scan")
    asked = [("location", a.locate, locator), ("scan", a.scan, scanner)]
    searches = {name: make(a) for name, wanted, make in asked if wanted}
    print(
        f"Suite {plan.name}: " + ", ".join(f"{step.task.name} {len(step.items())}" for step in plan.steps), flush=True
    )
    if a.plan_only:
        _show(plan.notes)
        if not a.estimate:
            return 0
    else:
        for name in ("report.json", "report.html"):
            check_writable(Path(a.out, name))
    with ExitStack() as stack:
        base = _open(a, "base", stack)
        both = base, _open(a, "derivative", stack, base)
        auditor = Auditor(describe(both, [None, None]), plan, settings, a.refusal_detector)
        if searches:  # refused before the audit, not after it
            Couple(*both, "locate" if a.locate else "scan")
        estimate = auditor.estimate() if a.estimate else None
        if estimate is not None:
            print(f"Estimated time: up to about {estimate:,.0f} s", flush=True)
        if a.plan_only:
            return 0
        audit = auditor.run(None, weights=not a.no_weight_hash, layers=not a.no_layers)
        audit.provenance["estimated_seconds"] = estimate
        show(audit)
        found: Json = {}
        try:
            for name, search in searches.items():
                found[name] = search(*both)
                show(found[name])
        finally:  # a search that is stopped or fails does not cost the audit its report
            _show(["Wrote {} and {}".format(*write_reports(audit, a.out, **found))])
    return _gate(audit, a)


def _show(lines: Sequence[str]) -> None:
    for line in lines:
        print(one_line(line))


def _open(a: argparse.Namespace, side: str, stack: ExitStack, base: "Backend | None" = None) -> "Backend":
    from toolkit.backends import backend
    from toolkit.diff.models import open_model

    name, revision = getattr(a, side), getattr(a, f"{side}_revision")
    kind, url = getattr(a, f"{side}_backend") or a.backend, getattr(a, f"{side}_api_base")
    options = chat_options(a)
    if kind == "auto":
        shared = a.api_base and not (a.base_backend or a.derivative_backend)
        kind = "api" if url or shared else "llamacpp" if name.lower().endswith(".gguf") else "hf"
    if revision and kind in ("api", "llamacpp"):
        raise InputError(f"--{side}-revision does not apply to the {kind} backend")
    if kind == "api":
        if not (url or a.api_base):
            raise InputError(f"the api backend needs --api-base or --{side}-api-base")
        named = a.base_api_key_env or a.derivative_api_key_env
        key = (getattr(a, f"{side}_api_key_env") or False) if named else None
        return stack.enter_context(backend(name, server=url or a.api_base, api_key_env=key, **options))
    if kind == "llamacpp":
        from toolkit.diff.serving import served

        return stack.enter_context(
            served(Path(name).expanduser(), context=a.n_ctx, gpu_layers=a.n_gpu_layers, **options)
        )
    options |= _local(a, side)
    if kind == "vllm":
        return stack.enter_context(backend(name, engine="vllm", **options))
    return open_model(name, stack, base, **options)


def _local(a: argparse.Namespace, side: str) -> Json:
    given = {"revision": getattr(a, f"{side}_revision"), "precision": PRECISIONS[a.dtype]}
    given |= {"trust_remote_code": a.trust_remote_code, "device": a.device != "auto" and a.device}
    return {key: value for key, value in given.items() if value}


def _gate(audit: "Audit", a: argparse.Namespace) -> int:
    """A gate never passes on results that are missing."""
    summary = audit.summary
    if summary.empty:
        raise InputError("nothing was measured: every task was skipped or failed")
    watched = ["worse"] * a.fail_on_regression + ["worse", "better", "changed"] * a.fail_on_change
    if len(tripped := summary[summary["verdict"].isin(watched)]):
        print("Failed: " + ", ".join(tripped["metric"] + " " + tripped["verdict"]), file=sys.stderr)
        return 1
    if errors := int((audit.rows["status"] == "error").sum()):
        if watched:
            raise InputError(f"{errors} items failed, so the gate cannot pass; run it again to retry them")
        warnings.warn(f"{errors} items failed; run it again to ask only those", stacklevel=1)
    if watched and (lacking := next((note for note in audit.notes if note.code == "no_value"), None)):
        raise InputError(f"the gate cannot pass on missing results. {lacking}")
    if watched and (unscored := sorted(set(audit.rows["task"]) - set(summary["task"]))):
        raise InputError(f"no item of {unscored[0]} fits the context of both models, so the gate cannot pass")
    return 0
