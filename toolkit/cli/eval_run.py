"""What `evalbook eval` does with its flags: start, show or resume a state file, and print the table and the result."""

import json
import re
import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from toolkit.backends import Backend, backend
from toolkit.backends.server.secrets import REDACTED
from toolkit.cli.parsing import chat_options, in_flags, load_dataset, one_line
from toolkit.compat.llama_eval import State, journal_path, read_state, task_id
from toolkit.compat.llama_eval_recorder import Recorder, sole_use
from toolkit.core.errors import BackendError, InputError
from toolkit.core.files import check_writable, read_json
from toolkit.core.notes import Note
from toolkit.core.records import CHAT_OPTIONS, FAILURES, Grader, Item, Json, Sampling
from toolkit.core.stopping import keeping
from toolkit.evaluation.evaluate import case_order, describe
from toolkit.evaluation.report import command_notes
from toolkit.evaluation.result import EvalRun
from toolkit.evaluation.rubrics import rubric_judge
from toolkit.graders import GraderSpec, LLMGrader, ScriptGrader
from toolkit.loaders.tables import split_name
from toolkit.runs.grading import ungraded
from toolkit.runs.provenance import as_found, data_provenance, environment, grader_provenance, with_notes
from toolkit.runs.rows import PENDING, Row, item_of, outcome
from toolkit.runs.runner import run
from toolkit.tasks import RunContext, Task
from toolkit.tasks.harness import is_harness
from toolkit.tasks.registry import task_of
from toolkit.tasks.stored import stored_task
from toolkit.tasks.task import open_ended

LAYOUT = "{:<22} {:<10} {:<43} {:<10} {}"
GRADER_FLAGS = (*(f"grader_{name}" for name in ("type", "kind", "script", "server", "model")), "rubric", "rubric_scale")
SETTINGS = {"n_predict": -1, "seed": 1234} | dict.fromkeys(  # with the value that stands for not given
    ("n_cases", "temperature", "top_k", "top_p", "min_p", "method", "system", "prompt", *CHAT_OPTIONS)
)
TWO_MODELS = Note(
    "model_changed", "The model reported itself differently when this run was resumed; its rows may mix two models."
)


def evaluate(flags: Namespace) -> int:
    path, named, flags.dataset = check_writable(flags.output), flags.dataset, flags.dataset or "aime"
    with sole_use(path), in_flags({name: name for name in ("method", "allow_code_execution")}):
        state = _stored(path) if path.exists() else None
        if state is None and flags.resume:
            raise InputError(f"there is nothing to resume: {path} does not exist")
        if state is None or (state.provenance.pop("never_began", False) and not flags.resume):
            journal_path(path).unlink(missing_ok=True)
            return _work(*_begin(flags), path, flags.verbose)
        stored = state.provenance["model"]
        if flags.model and flags.model != stored["name"] and stored.get("named", True):
            raise InputError(
                f"{path} is a run of model '{stored['name']}', not '{flags.model}'; choose another --output"
            )
        if other := (named and _other_questions(state, flags)) or (not flags.resume and _other_setting(state, flags)):
            raise InputError(f"{path} is a run {other}; choose another --output")
        settings = _grader_settings(flags, state.provenance.get("grader_flags") or _inherited(state))
        regrade = settings != state.provenance.get("grader_flags", {})  # never equal for a file of llama-eval's
        asked = any(getattr(flags, name) for name in GRADER_FLAGS)
        if flags.resume and ((regrade and asked) or _unfinished(state)):
            return _work(*_resume(state, flags, settings, regrade), path, flags.verbose)
        _print_header()
        for name, row in state.rows.items():
            _print_row(state, name, row, flags.verbose)
        _print_summary(state, path)
        print(f"Nothing was run: {path} already holds this run. For a new one, choose another --output.")
        return 0


def _stored(path: Path) -> State:
    try:
        return read_state(read_json(path), path)
    except InputError as error:
        raise InputError(f"{error}; it is left as it is, so move it away or choose another --output") from error


def _other_questions(state: State, flags: Namespace) -> str | None:
    """A resumed run has its questions in the file, so it needs the dataset neither to be there nor to be unchanged."""
    stored = state.provenance["data"]
    if flags.resume and ("sha256" not in stored or stored["name"] == flags.dataset.lower()):
        return None
    try:
        items = load_dataset(flags)
    except InputError:
        if stored["name"] in (flags.dataset.lower(), split_name(Path(flags.dataset))[0]):
            return None
        raise
    now = data_provenance(items)
    if now["sha256"] == stored.get("sha256"):
        return None
    if items.name != stored["name"]:
        return f"on {stored['name']}, not {items.name}"
    same_place = all(now["source"].get(key) == stored.get("source", {}).get(key) for key in ("file", "split", "config"))
    if "sha256" not in stored or (flags.resume and same_place):
        return None
    return f"on other questions than {flags.dataset} holds"


def _other_setting(state: State, flags: Namespace) -> str | None:
    """The first that was given, and differs. llama-eval's own file does not record them all."""
    about = state.provenance
    stored = about | about["sampling"] | {"n_cases": len(state.rows), "n_predict": about["sampling"].get("max_tokens")}
    stored |= {name: about["model"].get(name) for name in CHAT_OPTIONS}
    for name in SETTINGS if "grader_flags" in about else ():
        given = getattr(flags, name)
        if given not in (None, SETTINGS[name], stored.get(name)) and REDACTED not in json.dumps(stored.get(name)):
            return f"with another --{name if name.startswith('n_') else name.replace('_', '-')}"
    return None


def _begin(flags: Namespace) -> tuple[State, Task, Backend, Grader | None]:
    sampling = Sampling(flags.n_predict, flags.temperature, flags.top_k, flags.top_p, flags.min_p)
    model, items = _model(flags, flags.model), load_dataset(flags)
    own = task_of(items)
    task = replace(own, **{name: value for name in ("method", "prompt", "system") if (value := getattr(flags, name))})
    order = case_order(len(items), flags.n_cases, 1, flags.seed)
    settings = _grader_settings(flags, {"grader_type": "regex"} if task.grader else {})
    grader = _grader(flags, settings, task, model, items)
    task = open_ended(replace(task, grader=grader), items)[0] if flags.rubric else task
    cases = zip(order, task.cases(items, order), strict=True)
    rows = {task_id(items.name, *place): case.row() for place, case in cases}
    provenance = describe(task, own, items, model, RunContext(seed=flags.seed, sampling=sampling), grader)
    state = State(provenance | environment() | {"grader_flags": settings}, rows)
    return state, task if task.solver.leads else stored_task(provenance), model, grader


def _resume(
    state: State, flags: Namespace, settings: Json, regrade: bool
) -> tuple[State, Task, Backend, Grader | None]:
    stored = state.provenance["model"]
    flags.local |= stored.get("backend") == "transformers"
    _keep_chat_options(flags, stored)
    model = _model(flags, stored["name"] if stored.get("named", True) else flags.model)
    task = _task_again(state, flags)
    grader = _grader(flags, settings, task, model, [*map(item_of, state.rows.values())])
    if "grader_flags" not in state.provenance and flags.n_predict != -1:  # llama-eval does not store its cap
        state.provenance["sampling"].setdefault("max_tokens", flags.n_predict)
    for name, row in state.rows.items():
        if row["reply"] is not None and (regrade or row["status"] == "error"):
            state.rows[name] = ungraded(row)
    if any(state.rows[name]["status"] != PENDING or state.rows[name]["reply"] is None for name in _unfinished(state)):
        now = model.provenance()
        if any(stored.get(key, now.get(key)) != now.get(key) for key in ("models", "revision", "fingerprint")):
            warnings.warn(TWO_MODELS, stacklevel=1)
            state.provenance = with_notes(state.provenance, TWO_MODELS)
    state.provenance |= grader_provenance(grader) | {"grader_flags": settings}
    return state, task, model, grader


def _task_again(state: State, flags: Namespace) -> Task:
    """A task of lm-eval's is code, which the user names again: no state file chooses what is run."""
    data = state.provenance["data"]
    if state.provenance.get("method") != "lm-eval":
        _pose_missing(state, flags)
        return stored_task(state.provenance)
    items = load_dataset(flags) if is_harness(flags.dataset) else None
    if not items or (items.name, data_provenance(items)["sha256"]) != (data["name"], data.get("sha256")):
        raise InputError(
            f"to resume {data['name']}, give --dataset as it was given when the run began, with the same data"
        )
    return replace(task_of(items), system=state.provenance.get("system"))


def _keep_chat_options(flags: Namespace, stored: Json) -> None:
    """A run goes on as it began. No file holds a key, so an option that had one must be given again."""
    for name in CHAT_OPTIONS:
        flag, given, kept = f"--{name.replace('_', '-')}", getattr(flags, name), stored.get(name)
        if REDACTED in json.dumps(kept):
            if given is None:
                raise InputError(f"this run's {flag} held a key, which is not stored; give the flag again")
        elif given not in (None, kept):
            raise InputError(f"this run began with another {flag}; leave it out, or choose another --output")
        else:
            setattr(flags, name, kept)


def _work(state: State, task: Task, model: Backend, grader: Grader | None, path: Path, verbose: bool) -> int:
    rows, provenance, names = state.rows, state.provenance, _unfinished(state)
    cases = []
    for row in map(rows.__getitem__, names):
        case = replace(task.solver.again(item_of(row), row["prompt"]), sample=row["sample"])
        cases.append(replace(case, known=row) if row["status"] == PENDING else case)  # it may lack only its verdict
    job = task.job(model, cases, RunContext(seed=provenance.get("seed", 1234), sampling=provenance["sampling"]), grader)

    def finished(index: int, row: Row) -> None:
        recorder.save(names[index], row)
        _print_row(state, names[index], row, verbose)

    def so_far(_: object) -> EvalRun | None:
        """Only what --resume would find."""
        begun = any(row["reply"] is not None or row["score"] is not None for row in rows.values())
        return state.run() if begun and path.exists() else None

    job.on_reply, job.on_row = lambda index, row: recorder.save(names[index], row), finished
    with keeping(so_far), Recorder(state, path) as recorder:
        _print_header()
        try:
            run([job], lambda _: None, planned=len(names), progress=None)
        except BackendError:  # such as a wrong key: once that is put right, the same command should simply run
            if all(row["status"] == PENDING and row["reply"] is None for row in rows.values()):
                provenance["never_began"] = True
            raise
        finally:
            provenance |= as_found(provenance, model)
            rows |= zip(list(rows), job.together([*rows.values()]), strict=True)
    _print_summary(state, path)
    if all(row["status"] in FAILURES for row in rows.values()):
        raise BackendError(
            f"no task gave an answer to score; the first failed with: {next(iter(rows.values()))['error']}"
        )
    return 0


def _unfinished(state: State) -> list[str]:
    """A cut-off reply is finished: asking again until it ends would raise the score."""
    return [name for name, row in state.rows.items() if row["status"] in (PENDING, *FAILURES)]


def _pose_missing(state: State, flags: Namespace) -> None:
    """llama-eval can leave a task with no prompt or gold. The dataset has them."""
    missing = {name: row for name, row in state.rows.items() if not (row["prompt"] and row["gold"])}
    if missing and state.provenance["data"].get("source", {}).get("columns", {}).get("answer") is not False:
        items = load_dataset(Namespace(**vars(flags) | {"dataset": state.provenance["data"]["name"]}))
        order = [(row["sample"], int(row["id"])) for row in missing.values()]
        if max(index for _, index in order) >= len(items):
            raise InputError(f"this run has tasks beyond the {len(items)} questions of {items.name} that were found")
        state.rows |= {name: case.row() for name, case in zip(missing, task_of(items).cases(items, order), strict=True)}


def _model(flags: Namespace, name: str | None) -> Backend:
    """Never cached: people swap the model behind one URL, so replies are reused through --resume alone."""
    if flags.local:
        if not name:
            raise InputError("--local needs --model, a hub id or a folder")
        return backend(name, cache=False, **chat_options(flags))
    for flag, values, allowed in [("server-name", flags.server_name, ()), ("threads", flags.threads, (1,))]:
        if values is not None and len(values) not in (len(flags.server), *allowed):
            raise InputError(f"--{flag} has {len(values)} values for {len(flags.server)} servers")
    concurrency = flags.threads if len(flags.threads) > 1 else flags.threads[0]
    options = {"concurrency": concurrency, "server_names": flags.server_name} | chat_options(flags)
    return _server(flags, name or "llama", flags.server, **options)


def _server(flags: Namespace, name: str, urls: str | list[str], **options: Any) -> Backend:
    shared = {"timeout": flags.timeout, "retries": flags.retries, "api_key_env": flags.api_key_env}
    return backend(name, server=urls, cache=False, **shared | options)


def _grader_settings(flags: Namespace, stored: Json) -> Json:
    """The grader's flags: those given now over those that the run began with."""
    given = {name: value for name in GRADER_FLAGS if (value := getattr(flags, name))}
    if "grader_script" in given:
        script = Path(given["grader_script"]).expanduser()
        given = {"grader_type": "cli"} | given | ({"grader_script": str(script.resolve())} if script.exists() else {})
    if "rubric" in given:
        given = {"grader_type": "llm"} | given
    if "grader_server" in given:  # a login or a key in the URL is not stored
        given["grader_server"] = re.sub(r"[^/]*@|\?.*", "", given["grader_server"])
    return {"grader_type": "llm"} | stored | given


def _inherited(state: State) -> Json:
    """The type of grader that llama-eval's own file shows."""
    types = {row["grader_log"].get("grader_type") for row in state.rows.values()} & {"regex", "cli", "llm"}
    return {"grader_type": min(types)} if types else {}


def _grader(flags: Namespace, settings: Json, task: Task, model: Backend, items: list[Item]) -> Grader | None:
    if not task.solver.graded:
        if any(getattr(flags, name) for name in GRADER_FLAGS):
            raise InputError(
                f"{task.name} picks an option and has no reply to grade; for a grader, pass method=generate"
            )
        return None
    context = RunContext(allow_code_execution=flags.allow_code_execution)
    return replace(task, grader=_grader_spec(flags, settings, model) or task.grader).make_grader(items, context)


def _grader_spec(flags: Namespace, settings: Json, model: Backend) -> GraderSpec:
    kind = settings.get("grader_kind")
    if (flags.rubric or flags.rubric_scale) and not ("rubric" in settings and settings["grader_type"] == "llm"):
        raise InputError("--rubric-scale needs --rubric, and --rubric needs a model as the grader")
    if settings["grader_type"] == "regex":
        return kind
    if settings["grader_type"] == "cli":
        if "grader_script" not in settings:
            raise InputError("--grader-type cli needs --grader-script")
        return ScriptGrader(settings["grader_script"])
    name, url = settings.get("grader_model"), flags.grader_server or settings.get("grader_server")
    if url or (name and not flags.local):
        url = url or flags.server[0]
        key = flags.grader_api_key_env or (flags.api_key_env if url in flags.server else False)
        model = _server(flags, name or model.name, url, api_key_env=key)
    elif name:
        model = backend(name, cache=False)
    if "rubric" in settings:
        ends = tuple(map(int, re.findall(r"\d{1,9}", settings["rubric_scale"]))) if "rubric_scale" in settings else None
        return rubric_judge(model, settings["rubric"], scale=ends)  # type: ignore[arg-type]
    return LLMGrader(model, kind)


def _print_header() -> None:
    print(LAYOUT.format("Task ID", "Dataset", "Prompt", "Expected", "Status"), flush=True)


def _print_row(state: State, name: str, row: Row, verbose: bool) -> None:
    status = (
        PENDING
        if row["status"] == PENDING
        else outcome(row["status"], row["score"]) + (f": {row['error']}" if row["error"] else "")
    )
    cells = [name, state.provenance["data"]["name"], one_line(row["prompt"], 43), one_line(row["gold"], 20), status]
    lines = [LAYOUT.format(*map(one_line, cells))]
    if verbose:
        details = {"Gold": row["gold"], "Reply": row["reply"], "Answer": row["extracted"], "Status": row["status"]}
        lines += [f"    {label}: {one_line(value or '')}" for label, value in details.items()]
    tqdm.write("\n".join(lines))


def _print_summary(state: State, path: Path) -> None:
    run = state.run()
    summary = run.summary
    score = summary.iloc[0]
    if score["n"] and (run.provenance.get("task", {}).get("leads") or score["metric"] == "score"):
        print("\nResults:", *(f"  {metric}: {value}" for metric, value, _ in run.display_table().to_numpy()), sep="\n")
    elif score["n"]:
        share = f"({score['value']:.1%}) [{score['ci_low']:.1%}, {score['ci_high']:.1%}]"
        print(f"\nResults: {run.rows['correct'].sum()}/{score['n']} correct {share}")
        for metric, value, _ in run.display_table().to_numpy()[1:]:
            print(f"  {metric}: {value}")
    for note in command_notes(run, state.pending):
        print(one_line(note))
    if left := len(_unfinished(state)):
        print(f"{left} of {len(state.rows)} tasks have no result; --resume runs them again.")
    print(f"State: {path}" + (f"  Report: {path}.html" if Path(f"{path}.html").exists() else ""))
