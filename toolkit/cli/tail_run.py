"""What the two tail commands do with their flags: choose where a model runs, call the library, and write files."""

import hashlib
import json
import os
import re
from argparse import Namespace
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from toolkit import tail
from toolkit.backends import Backend, backend
from toolkit.backends.server import ServerBackend
from toolkit.backends.server.secrets import KeyVariable
from toolkit.cli.eval import texts
from toolkit.cli.parsing import chat_options, in_flags, one_line
from toolkit.core.errors import BackendError, InputError
from toolkit.core.files import check_writable, write_atomically
from toolkit.core.stopping import Stopped
from toolkit.loaders import read_table
from toolkit.paper.style import render
from toolkit.runs import Run
from toolkit.saved import open_benchmark
from toolkit.tail.own import COLUMNS
from toolkit.tail.texts import read_documents

OPENAI = "https://api.openai.com/v1"


def build(arguments: Namespace) -> int:
    target = check_writable(arguments.QA_save_path)
    ours = target if arguments.compact else check_writable(_beside(target))
    sources = [Path(path).expanduser() for path in arguments.raw_document_path]
    own = [] if re.fullmatch(r"[-+]?\d+", questions := arguments.questions) else [Path(questions).expanduser()]
    for what, paths in [("document", sources), ("questions", own)]:
        if any(path.resolve() in (target.resolve(), ours.resolve()) for path in paths):
            raise InputError(f"--QA_save_path {target} would replace the {what}; name another file")
    with in_flags({"encoding": "encoding", "sheet": "sheet"}):
        given = "demo" if arguments.raw_document_path == ["demo"] else sources
        documents = read_documents(given, encoding=arguments.encoding, sheet=arguments.sheet)
    with in_flags({"encoding": "questions_encoding", "sheet": "questions_sheet"}):
        reading = {"encoding": arguments.questions_encoding, "sheet": arguments.questions_sheet}
        questions = read_table(own[0], expect=COLUMNS, **reading) if own else int(questions)
    usual = "none" if own or arguments.kind or arguments.rivals is not None else "gpt-4o"
    writer, checker = arguments.gen_QA_model_name or usual, arguments.checker_model_name
    generator = None if writer.lower() == "none" else model_for(writer, arguments, arguments.server)
    if checker or arguments.checker_server:
        server = arguments.checker_server or arguments.server
        apart = isinstance(generator, ServerBackend) and server != arguments.server  # the usual key is the writer's
        key: KeyVariable = arguments.checker_api_key_env or (False if apart else None)
        checker = model_for(checker or writer, arguments, server, key)
    bench = tail.build(
        [{"text": document} for document in documents],
        lengths=arguments.document_length,
        depths=arguments.depth_list,
        questions=questions,
        kind=arguments.kind,
        rivals=arguments.rivals,
        tokenizer=arguments.tokenizer,
        generator=generator,
        checker=checker,
        attempts=arguments.attempts,
        max_tokens=arguments.max_tokens,
        seed=arguments.seed,
        progress=None,
    )
    _show(bench)
    if arguments.compact:
        _set_aside(target)
    else:
        content = json.dumps(bench.to_tail(), indent=4, ensure_ascii=False).encode()
        bench.provenance["exported"] = hashlib.sha256(content).hexdigest()
        if target.exists() and _sha256(target) != bench.provenance["exported"]:
            _set_aside(target)
        print(f"Wrote {write_atomically(target, content)}")
    print(f"Wrote {bench.save(ours)}")
    return 0


def evaluate(arguments: Namespace) -> int:
    bench = _benchmark(source := Path(arguments.QA_save_path).expanduser())
    lengths, depths = (None if None in v else v for v in (arguments.test_doc_length, arguments.test_depth_list))
    bench.select(lengths, depths)
    folder, name = Path(arguments.test_result_save_dir), arguments.test_model_name.rstrip("/").rpartition("/")[2]
    # TAIL's names: its "line plot" is the heatmap, and its "box plot" the lines.
    files = (f"{name}.evalbook.json", f"result_{name}.json", f"{name}_line_plot.png", f"{name}_box_plot.png")
    ours, theirs, heatmap, lines = (check_writable(folder / file) for file in files)
    if {ours.resolve(), theirs.resolve()} & {source.resolve(), _beside(source).resolve()}:
        raise InputError(f"the results would replace the benchmark {source}; choose another --test_result_save_dir")
    try:
        run = tail.test(
            model_for(arguments.test_model_name, arguments, arguments.server),
            bench,
            samples=arguments.samples,
            temperature=arguments.temperature,
            method=arguments.method,
            lengths=lengths,
            depths=depths,
            max_tokens=arguments.max_tokens,
            seed=arguments.seed,
            progress=None,
        )
    except (Stopped, BackendError) as ending:
        if ending.partial is not None and not theirs.exists():  # a finished run is not replaced by part of one
            ending.partial.save(ours)
        raise
    _show(run)
    print(f"Wrote {run.save(ours)}")
    print(f"Wrote {write_atomically(theirs, json.dumps(run.to_tail(), ensure_ascii=False))}")
    print(f"Wrote {write_atomically(heatmap, render(tail.heatmap(run), 'png'))} (the heatmap)")
    print(f"Wrote {write_atomically(lines, render(tail.line_plot(run), 'png'))} (accuracy by length)")
    if failed := sum(int((rows["status"] == "error").sum()) for rows in (run.rows, run.controls)):
        raise BackendError(f"{failed} questions failed; run it again to ask only those")
    return 0


def model_for(name: str, arguments: Namespace, server: str | None, key: KeyVariable = None) -> Backend:
    """A mistyped path stays here, as an error, so that no document is sent away by accident."""
    here = Path(name).expanduser().is_dir() or re.fullmatch(r"[\w.-]+/[\w.-]+|[./~].*", name)
    options = chat_options(arguments)
    if server == "local" or (here and not (server or arguments.use_api)):
        options |= {"precision": arguments.precision} if arguments.precision else {}
        if (engine := arguments.engine) == "auto":
            engine = "vllm" if find_spec("vllm") else "transformers"
            if engine == "vllm":
                print(one_line(f"Running {name} on vLLM, since it is installed; --engine transformers chooses that."))
        return backend(name, engine=engine, **options)
    if server := server or os.environ.get("OPENAI_BASE_URL"):
        return backend(name, server=texts(server), concurrency=arguments.threads, api_key_env=key, **options)
    if not os.environ.get(variable := key if isinstance(key, str) else "OPENAI_API_KEY"):
        raise InputError(
            f"{name} would go to OpenAI's API, and {variable} is not set; "
            "set it, give --server URL, or name a folder or owner/name to run here"
        )
    return backend(name, server=OPENAI, concurrency=arguments.threads, api_key_env=variable, **options)


def _benchmark(path: Path) -> tail.Benchmark:
    """Our own file, which knows the tokenizer and the true depths, if it stands beside the QA file made from it."""
    if path.is_file() and (ours := _beside(path)).is_file():
        bench = open_benchmark(ours)
        if bench.provenance.get("exported") == _sha256(path):
            return bench
    return open_benchmark(path)


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.evalbook.json")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _set_aside(path: Path) -> None:
    """An earlier benchmark is neither added to nor lost."""
    if path.exists():
        kept = next(new for n in count(1) if not (new := path.with_stem(f"{path.stem}.old{n}")).exists())
        if _beside(path).exists():
            _beside(path).rename(_beside(kept))
        print(f"Moved the earlier {path} to {path.rename(kept)}")


def _show(run: Run) -> None:
    print(one_line(run.headline), run.display_table().to_string(index=False), *map(one_line, run.notes), sep="\n")
