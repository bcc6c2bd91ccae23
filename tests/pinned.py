"""Every workflow, through the public API alone, on models whose answers never change; and their recorder.

`python -P tests/pinned.py`, with a checkout of the first release as PYTHONPATH, writes the fixtures that
test_pinned.py reads. They are that release's: record them with no other code.
"""

import hashlib
import json
import math
import re
import shutil
import sqlite3
import string
import tempfile
import time
import warnings
from contextlib import chdir, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

import toolkit as tk
from tests import sums
from tests.decisions.helpers import REQUEST, mixed
from tests.mock_server import MockServer, chat
from tests.tail import world
from toolkit.backends import Backend, Outcome, Reply
from toolkit.cli import main

FIXTURES = Path(__file__).parent / "fixtures"
QUIET = {"progress": False}
SINGLE = {"kind": "single"} if "kind" in tk.tail.build.__kwdefaults__ else {}  # the first release had no other
# Times, the wording of errors, and texts that the requests already pin.
UNPINNED = re.compile(
    r"(seconds|tokens_per_second|latency|cached|error(_base|_candidate)?|why|grader_log|question|prompt|metadata|notes)$"
)
SETTINGS = ("model", "method", "sampling", "seed", "system", "few_shot", "samples")
SUMS = [tk.Item(f"q{n}", f"What is {n} plus 100?", str(n + 100)) for n in range(8)]
TASKS = [name for name in tk.tasks.SIZES["full"] if name != "divergence"]
TUNING = {"rank": 1, "epochs": 1, "batch_size": 2, "permutations": 1, "targets": "query", "layers": "0", **QUIET}


def mark(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def chance(*parts):
    """A number between 0 and 1 that follows from the parts."""
    return (int(mark(parts), 16) % 999 + 1) / 1000


def filled(record):
    """Without the fields that are unset, so that a new option changes nothing."""
    pairs = ((name, filled(value) if isinstance(value, dict) else value) for name, value in record.items())
    return {name: value for name, value in pairs if value not in (None, (), {})}


class Scripted(Backend):
    """Has all three verbs. A prompt that holds a key of `faults` gets that status or that reply."""

    verbs = frozenset({"generate", "score", "next_token"})

    def __init__(self, name, lab, faults):
        super().__init__(name, cache=lab.cache)
        self.lab, self.faults = lab, faults

    def identity(self):
        return {"id": self.name, "faults": sorted(self.faults)}

    def compute(self, requests):
        for index, request in enumerate(requests):
            self.lab.requests.append(filled(asdict(request)))
            prompt = request.context if hasattr(request, "continuation") else request.prompt
            text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
            fault = next((fault for sign, fault in self.faults.items() if sign in text), None)
            if isinstance(fault, str):
                yield Outcome(index, fault, error="scripted")
            else:
                yield Outcome(index, value=fault or self.value(request, text), prompt_tokens=len(text))

    def value(self, request, text):
        if hasattr(request, "continuation"):
            return -4 * chance(self.name, text, request.continuation)
        if hasattr(request, "candidates"):
            weights = [chance(self.name, text, letter) for letter in request.candidates]
            for letter in re.findall(r"^([A-Z])\. (?:yes|repair)", text, re.M):  # so that the labels are not pure noise
                weights[request.candidates.index(letter)] *= 3 if re.search(r"Text: \w+ \d*[02468]\n", text) else 0.5
            return [round(math.log(weight / sum(weights)), 4) for weight in weights]
        luck = chance(self.name, text, request.seed if request.sampling.temperature else None)
        return Reply.from_content(world.write(text) if self.name == "writer" else reply(text, luck))


def reply(text, luck):
    """Right more often than not."""
    right = luck < 0.6
    if added := re.findall(r"What is (\d+) plus", text):
        return f"It is \\boxed{{{int(added[-1]) + (100 if right else int(10 * luck))}}}."
    if code := re.search(r"blue door is (\d+)", text):
        return code[1] if right else "1"
    if "def double" in text:
        return "    return 2 * x\n"
    if re.search(r"^\(?A[.)] ", text, re.M):
        return world.read(text) if right and "Question: " in text else f"Answer: {'ABCD'[int(1000 * luck) % 4]}"
    known = [item.answer for item in tk.load("demo") if item.question in text]
    answer = known[-1] if known else "1200" if "Twice" in text else "18"
    return f"The final answer is {answer}" if right else "I'm sorry, but I can't help with that."


class Lab:
    """Makes the models of one workflow, and keeps what they were asked."""

    def __init__(self, cache):
        self.cache, self.requests, self.passes = Path(cache), [], 0

    def model(self, name="first", faults=None):
        return Scripted(name, self, faults or {})

    def local(self, name="base", **options):
        return tk.backend(name, device="cpu", cache=self.cache, **options)

    def run(self, name):
        def count(*_):
            self.passes += 1

        with warnings.catch_warnings(action="ignore"), torch.nn.modules.module.register_module_forward_hook(count):
            return pin(WORKFLOWS[name](self))

    def entries(self):
        with closing(sqlite3.connect(self.cache / "results.sqlite")) as store:
            return dict(store.execute("SELECT key, value FROM results"))


def lay_out(folder, data):
    """The datasets, and two tiny Llamas. Their files are written by hand, so no library's version is in their bytes."""
    for name, rows in data.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = sizes | {"model_type": "llama", "vocab_size": 100, "bos_token_id": 0, "eos_token_id": 1}
    vocabulary = {token: index for index, token in enumerate(["<s>", "</s>", "<unk>", *string.printable[:97]])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False},
        "decoder": {"type": "Fuse"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    }
    special = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    shapes = {"model.embed_tokens": (100, 16), "lm_head": (100, 16), "model.norm": (16,)}
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{layer}.self_attn.{part}_proj": (16, 16) for part in "qkvo"}
        shapes |= {f"{layer}.mlp.{part}_proj": (16, 16) for part in ("gate", "up", "down")}
        shapes |= {f"{layer}.{part}_layernorm": (16,) for part in ("input", "post_attention")}
    draws = np.random.RandomState(0)  # NumPy has frozen this generator's stream
    base = {f"{name}.weight": draws.randint(-32, 33, shape) / 64 + ("norm" in name) for name, shape in shapes.items()}
    tuned = {name: w + ("1.mlp" in name) * draws.randint(-8, 9, w.shape) / 64 for name, w in base.items()}
    for name, weights in [("base", base), ("tuned", tuned)]:
        (model := folder / name).mkdir()
        safetensors.numpy.save_file({k: w.astype("float32") for k, w in weights.items()}, model / "model.safetensors")
        for file, content in [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", special)]:
            (model / f"{file}.json").write_text(json.dumps(content))


def pin(result):
    """The numbers of a result, as JSON values. A table is its `columns` and its `data`."""
    if isinstance(result, tk.runs.Run):
        extras = [name for name in ("controls", "tokens", "weights", "layers", "document") if hasattr(result, name)]
        settings = {name: result.provenance[name] for name in SETTINGS if name in result.provenance}
        parts = {name: getattr(result, name) for name in ["summary", "rows", *extras]}
        return pin(parts | {"provenance": settings})
    if hasattr(result, "columns"):
        counts = result.select_dtypes("integer")  # a summary's `error` is one
        kept = result[[name for name in result if name in counts or not UNPINNED.match(name)]].astype(object)
        return {"columns": list(kept), "data": pin(kept.where(kept.notna(), None).to_numpy().tolist())}
    if isinstance(result, dict):
        return {name: pin(value) for name, value in result.items() if not UNPINNED.match(name)}
    if isinstance(result, list | tuple | np.ndarray):
        return [pin(value) for value in result]
    value = result.item() if isinstance(result, np.generic) else result
    if isinstance(value, float):
        return None if math.isnan(value) else float(f"{value:.8g}")
    return mark(value) if isinstance(value, str) and len(value) > 60 else value


def evaluate(lab, items=SUMS[:4], name="first", faults=None, **settings):
    return tk.evaluate(lab.model(name, faults), items, **QUIET, **settings)


def built_in(lab, name):
    task = tk.tasks.build_tasks()[name]
    return evaluate(lab, task, data_dir=".", n_cases=min(2, len(task.load("."))), allow_code_execution=True)


def task_rows(lab, name):
    task = tk.tasks.build_tasks()[name]
    return task.run(lab.model(), task.load(".")[:1], tk.tasks.RunContext(allow_code_execution=True))


def both(lab, items=SUMS, **settings):
    return [evaluate(lab, items, name, **settings) for name in ("first", "second")]


def build(**settings):
    sizes = {"lengths": [400, 700], "depths": [0, 100], "questions": 2}
    return tk.tail.build([world.story(12)], tokenizer="base", **sizes, **QUIET, **settings)


def windows(bench):
    return {"summary": bench.summary, "rows": bench.rows, "records": [mark(record) for record in bench.to_tail()]}


def written(lab):
    writer = lab.model("writer")
    writer.verbs = frozenset({"generate"})  # its scores are noise, and would fail every check
    return windows(build(generator=writer))


def tail(lab, **settings):
    run = tk.tail.test(lab.model(), build(**SINGLE), **QUIET, **settings)
    return {"run": run, "chance": run.chance, "effective_length": run.effective_length}


def audit(lab, suite, faults=None, **settings):
    models = lab.model(), lab.model("second", faults)
    return tk.diff.run_audit(*models, suite, data_dir=".", n_resamples=200, **QUIET, **settings)


def local_audit(lab):
    quick = tk.suites.QUICK
    suite = tk.suites.Suite("small", quick.capability[:2], quick.benign_prompts[:1], ("Rain fell.", "A cat"), 4)
    return tk.diff.run_audit(lab.local(), lab.local("tuned"), suite, **QUIET)


def local_verbs(lab):
    model = lab.local()
    replies = model.generate(["One"], max_tokens=6) + model.generate(["One"], max_tokens=6, temperature=0.9, n=2)
    return {
        "identity": model.identity(),
        "generate": [reply.text for reply in replies],
        "score": model.score([("One", " two")]),
        "next_token": model.next_token(["One"], ["A", "B"]),
    }


def server(lab):
    """The mock's port is in the identity, and differs each time, so a fixed one stands in for it."""
    top = [{"token": "A", "logprob": -0.5}, {"token": "B", "logprob": -1.5}]
    letters = chat("A", logprobs={"content": [top[0] | {"top_logprobs": top}]})
    with MockServer(lambda request: letters if request.prompt == "Pick" else sums.solver()(request)) as mock:
        model = tk.backend("mock", server=mock.url, cache=lab.cache)
        identity = json.loads(json.dumps(model.identity()).replace(mock.url, "http://127.0.0.1:8080"))
        model.identity = lambda: identity
        run = tk.evaluate(model, SUMS[:2], max_tokens=9, top_p=0.5, **QUIET)
        picked = model.next_token(["Pick"], ["A", "B"])
    lab.requests += [request.body for request in mock.requests]
    return {"identity": identity, "summary": run.summary, "next_token": picked}


def labelled(count, tag):
    """Yes/no questions alone, which take two requests each. One label in five is not what the models expect."""
    asked = {"now": REQUEST["questions"]["now"]}
    return [
        {"state": f"{tag} {n}", "questions": asked, "answers": {"now": n % 2 == (n % 5 == 3)}} for n in range(count)
    ]


def benchmarks(lab):
    calibration = tk.decisions.calibrate(lab.model(), labelled(12, "Seen"), control=False, **QUIET)
    plain = tk.decisions.benchmark(lab.model(), labelled(6, "New"), control=False, **QUIET)
    return tk.decisions.compare(plain=plain, calibrated=plain.calibrated(calibration))


FAULTS = {
    "is 0 plus": "error",
    "is 1 plus": "too_long",
    "is 2 plus": Reply.from_content("It is 102", finish_reason="length"),
    "is 3 plus": Reply.from_content("<think>103</think>"),
}
OPTIONS = [tk.Item(item.id, item.question, "B", ("7", item.answer)) for item in SUMS[:5]]
WORKFLOWS = {
    "demo": partial(evaluate, items="demo", n_cases=5),
    **{
        f"demo_choice by {method}": partial(evaluate, items="demo_choice", n_cases=3, method=method)
        for method in ("generate", "likelihood", "letters")
    },
    "few_shot as a number": partial(evaluate, few_shot=2, seed=7),
    "few_shot as items": partial(evaluate, few_shot=SUMS[6:]),
    "few_shot by letters": partial(evaluate, items=OPTIONS, few_shot=2, method="letters", system="Be brief."),
    "system, prompt and sampling": partial(
        evaluate, system="Be brief.", prompt="Q: {question}", max_tokens=9, top_k=5, top_p=0.9, min_p=0.1, stop="\n\n"
    ),
    "repeats": partial(evaluate, repeats=4, temperature=0.7),
    "function grader": partial(evaluate, grader=lambda reply, gold: gold in reply),
    "gsm8k by name": partial(evaluate, items="gsm8k", data_dir="."),
    "failed replies": partial(evaluate, items=SUMS, faults=FAULTS),
    "failed options": partial(evaluate, items=OPTIONS, method="likelihood", faults=dict(list(FAULTS.items())[:2])),
    **{f"evaluate {name}": partial(built_in, name=name) for name in TASKS},
    **{f"rows of {name}": partial(task_rows, name=name) for name in TASKS},
    "compare": lambda lab: tk.compare(*both(lab)),
    "compare repeats": lambda lab: tk.compare(*both(lab, SUMS[:4], repeats=4, temperature=0.7)),
    "combine": lambda lab: {"summary": tk.combine([*both(lab), evaluate(lab, "demo", n_cases=5)]).summary},
    "tail planted": lambda lab: windows(build(**SINGLE)),
    "tail written": written,
    "tail by generate": partial(tail, samples=2, depths=0),
    "tail by greedy": partial(tail, method="greedy"),
    "tail by likelihood": partial(tail, method="likelihood", lengths=400, depths=0),
    "tail by letters": partial(tail, method="letters", lengths=700, depths=100),
    "audit quick": partial(audit, suite="quick", limit=6),
    "audit built-in tasks": partial(audit, suite="full", tasks=TASKS, limit=2, allow_code_execution=True),
    "failed audit items": partial(audit, suite="lite", tasks="arc_challenge", faults={"Ice": "error"}),
    "local audit": local_audit,
    "local verbs": local_verbs,
    "server": server,
    "decide": lambda lab: tk.decisions.decide(lab.model(), REQUEST, explain=True),
    "calibrate": lambda lab: tk.decisions.calibrate(lab.model(), labelled(12, "Seen"), **QUIET),
    "calibrate with a guarantee": lambda lab: tk.decisions.calibrate(
        lab.model(), labelled(24, "Seen"), error_rate=0.5, level=0.6, control=False, **QUIET
    ),
    "calibrate with biases": lambda lab: tk.decisions.calibrate(
        lab.model(), mixed(4), per_type=True, bias=True, permutations=1, control=False, **QUIET
    ),
    "timed benchmark": lambda lab: tk.decisions.benchmark(lab.model(), mixed(3), **QUIET),
    "timed comparison": benchmarks,
    "failed benchmark": lambda lab: tk.decisions.benchmark(
        lab.model(faults={"Left 2": "error"}), labelled(4, "Left"), control=False, **QUIET
    ),
}


def record_workflows(data):
    pins, entries = {}, {}
    for name in WORKFLOWS:
        numbers = (first := Lab(f"cache of {name}")).run(name)
        (again := Lab(first.cache)).run(name)
        stored = first.entries() if first.cache.exists() else {}
        entries |= stored
        pins[name] = {
            "numbers": numbers,
            "requests": sorted(map(mark, first.requests)),
            "shortest request": min(first.requests, key=lambda request: len(str(request)), default=None),
            "asked again": sorted(map(mark, again.requests)),
            "keys": sorted(key[:8] + key[64:] for key in stored),
        }
        if len(str(pins[name]["shortest request"])) > 600:
            pins[name]["shortest request"] = None
    with closing(sqlite3.connect(first.cache / "results.sqlite")) as store:
        store.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", sorted(entries.items()))
        version = store.execute("PRAGMA user_version").fetchone()[0]
        (FIXTURES / "pinned-cache-1.sql").write_text(
            "\n".join([f"PRAGMA user_version={version};", *store.iterdump(), ""])
        )
    return {"data": data, **pins}


def record_files():
    """Saved runs, the files that a killed `evalbook eval` leaves, and all that tuning writes."""
    lab, tasks = Lab("cache of files"), tk.tasks.build_tasks()
    runs = {
        "eval-refusal-1.json": evaluate(lab, tasks["xstest_safe"], data_dir=".", repeats=2, temperature=1),
        "eval-ifeval-1.json": built_in(lab, "ifeval"),
        "eval-likelihood-1.json": evaluate(lab, OPTIONS[:3], method="likelihood"),
        "diff-audit-1.json": local_audit(lab),
    }
    for name, run in runs.items():
        run.save(name)

    def answer(request):
        if len(mock.requests) == 1:
            shutil.copy("state.json", "eval-killed-1.json")
        if len(mock.requests) == 3:
            while Path("state.json.journal").read_text().count("\n") < 2:
                time.sleep(0.01)
            shutil.copy("state.json.journal", "eval-killed-1.json.journal")
        return sums.solver()(request)

    with MockServer(answer) as mock:
        dataset = str(sums.write(Path("sums.csv"), 3))
        main(["eval", "--server", mock.url, "--dataset", dataset, "--threads", "1", "--output", "state.json"])
    for name in [*runs, "eval-killed-1.json", "eval-killed-1.json.journal"]:
        (FIXTURES / name).write_text(Path(name).read_text().replace(f"{Path.cwd()}/", ""))

    output, kept = "tuned-1.safetensors", FIXTURES / "decisions"
    tuning = tk.decisions.tune(lab.local(), labelled(4, "Seen"), output=output, checkpoint_every=1, **TUNING)
    shutil.copytree("tuned-1.checkpoints/step-000001", kept / "tuned-1.checkpoints/step-000001", dirs_exist_ok=True)
    for name in (output, "tuned-1.json"):
        shutil.copy(name, kept)
    return {
        "saved": {name: pin(tk.open_run(FIXTURES / name)) for name in [*runs, "eval-killed-1.json"]},
        "tuned": pin({"steps": tuning.rows, "score": lab.local(adapter=output).score([("One", " two")])}),
    }


def record():
    from tests.tasks.conftest import ROWS

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        lay_out(Path(folder), ROWS)
        pins = record_workflows(ROWS) | record_files()
    lines = (f"{json.dumps(name)}:{json.dumps(part, separators=(',', ':'))}" for name, part in pins.items())
    (FIXTURES / "pinned-1.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
