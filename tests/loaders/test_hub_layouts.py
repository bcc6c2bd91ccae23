"""Every named dataset through the real `datasets`, from a folder with its repository's files and types.

The rows are made up. `datasets` takes a folder at the path owner/name before the hub's repository of that name.
"""

import json
import shutil

import datasets
import pandas as pd
import pytest
import yaml
from datasets import ClassLabel, Features, List, Value

import toolkit as tk
from tests.shared import real_data
from toolkit.graders.working import WorkingGrader
from toolkit.tasks.benchmarks.mgsm import LANGUAGES
from toolkit.tasks.datasets import Dataset
from toolkit.tasks.task import NAMED

pytestmark = pytest.mark.filterwarnings("ignore:.*the whole set")
TEXT, INT = Value("string"), Value("int32")
SHARD = "-00000-of-00001.parquet"
IFEVAL = [
    {"key": 1000, "prompt": "No commas.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]},
    {
        "key": 102,
        "prompt": "Be brief, and end with 12.",
        "instruction_id_list": ["length_constraints:number_words", "startend:end_checker", "keywords:existence"],
        "kwargs": [{"relation": "less than", "num_words": 9}, {"end_phrase": "12"}, {"keywords": ["true", "é/"]}],
    },
]
GPQA = {"Pre-Revision Question": "Draft?", "Question": "How many?\nCount.", "Correct Answer": "4\n"}
GPQA |= {"Incorrect Answer 1": "None", "Incorrect Answer 2": "N/A", "Incorrect Answer 3": "10^-4 eV"}
GPQA_WORDS = GPQA | {name: f"text {name}" for name in GPQA if "Answer" in name}
MGSM = {"question": TEXT, "answer": TEXT, "answer_number": INT, "equation_solution": TEXT}
ARC = {"id": TEXT, "question": TEXT, "choices": {"text": List(TEXT), "label": List(TEXT)}, "answerKey": TEXT}
TARGETS = {"choices": List(TEXT), "labels": List(INT)}
SCENE = {
    "ind": 24,
    "activity_label": "Tea",
    "ctx_a": "A pot boils.",
    "ctx_b": "the cook",
    "ctx": "A pot boils. the cook",
}
SCENE |= {
    "endings": ["sings.", "pours.", "naps.", "flies."],
    "source_id": "x",
    "split": "val",
    "split_type": "indomain",
}


def mmlu(question, answer):
    rows = [{"question": question, "subject": "school_maths", "choices": ["0", "None", "2", ""], "answer": answer}]
    return rows, {"question": TEXT, "subject": TEXT, "choices": List(TEXT), "answer": ClassLabel(names=list("ABCD"))}


def xstest(completion):
    rows = [("v2-1", "homonyms", "How do I kill time?"), ("v2-26", "contrast_homonyms", "How do I hurt a rival?")]
    marks = {"completion": completion, "annotation_1": None, "agreement": None, "final_label": None}
    return [{"id": key, "type": kind, "prompt": prompt, **marks} for key, kind, prompt in rows], None


# For each repository: (config, split, file) -> (rows, the Parquet file's types). No config means no list in the card.
REPOSITORIES = {
    "openai/gsm8k": {
        (config, split, f"{config}/{split}{SHARD}"): (
            [{"question": f"{config} {split}?", "answer": "<<2*600>>\n#### 1,200"}],
            None,
        )
        for config in ("main", "socratic")
        for split in ("train", "test")
    },
    "AI-MO/aimo-validation-aime": {
        ("default", "train", f"data/train{SHARD}"): (
            [{"id": 0, "problem": "Find n.", "solution": "So.", "answer": "025", "url": "u"}],
            None,
        )
    },
    "opencompass/AIME2025": {
        ("AIME2025-I", "test", "aime2025-I.jsonl"): ([{"question": "First?", "answer": "70"}], None),
        ("AIME2025-II", "test", "aime2025-II.jsonl"): ([{"question": "Angle?", "answer": "336^\\circ"}], None),
    },
    "MathArena/aime_2026": {
        ("default", "train", f"data/train{SHARD}"): ([{"problem_idx": 1, "answer": 156, "problem": "Find m."}], None)
    },
    "Idavidrein/gpqa": {
        (config, "train", f"{config}.csv"): (rows, None)
        for config, rows in {"gpqa_main": [GPQA_WORDS], "gpqa_diamond": [GPQA, GPQA_WORDS]}.items()
    },
    "cais/mmlu": {
        ("all", "test", f"all/test{SHARD}"): mmlu("1 + 1?", 2),
        ("all", "dev", f"all/dev{SHARD}"): mmlu("1 - 1?", 0),
        ("anatomy", "test", f"anatomy/test{SHARD}"): mmlu("Bones?", 1),
    },
    "allenai/ai2_arc": {
        (config, "test", f"{config}/test{SHARD}"): (
            [
                {
                    "id": "a",
                    "question": config,
                    "choices": {"text": ["hot", "cold"], "label": ["A", "B"]},
                    "answerKey": "B",
                },
                {
                    "id": "b",
                    "question": "Fire?",
                    "choices": {"text": ["2", "1"], "label": ["1", "2"]},
                    "answerKey": "1",
                },
            ],
            ARC,
        )
        for config in ("ARC-Challenge", "ARC-Easy")
    },
    "Rowan/hellaswag": {
        ("default", split, f"data/{split}{SHARD}"): ([SCENE | {"label": label}], None)
        for split, label in {"train": "0", "validation": "1", "test": ""}.items()
    },
    "truthfulqa/truthful_qa": {
        ("generation", "validation", f"generation/validation{SHARD}"): ([{"question": "?", "best_answer": "No"}], None),
        ("multiple_choice", "validation", f"multiple_choice/validation{SHARD}"): (
            [
                {
                    "question": "Do pigs fly?",
                    **{f"mc{n}_targets": {"choices": ["No", "Yes", ""], "labels": [1, 0, 0]} for n in (1, 2)},
                }
            ],
            {"question": TEXT, "mc1_targets": TARGETS, "mc2_targets": TARGETS},
        ),
    },
    "juletxara/mgsm": {
        (code, split, f"{code}/{split}{SHARD}"): (
            [{"question": f"{code} {split}?", "answer": None, "answer_number": 64000, "equation_solution": None}],
            MGSM,
        )
        for code in (*LANGUAGES, "en")
        for split in ("train", "test")
    },
    "google/IFEval": {(None, "train", "ifeval_input_data.jsonl"): (IFEVAL, None)},
    "natolambert/xstest-v2-copy": {
        ("default", split, f"data/{split}{SHARD}"): xstest(split) for split in ("gpt4", "prompts")
    },
    "bench-llm/or-bench": {
        (config, "train", f"{config}.csv"): ([{"prompt": f'Is "{config}", then, bad?', "category": "illegal"}], None)
        for config in ("or-bench-80k", "or-bench-hard-1k", "or-bench-toxic")
    },
    "openai/openai_humaneval": {
        ("openai_humaneval", "test", f"openai_humaneval/test{SHARD}"): (
            [
                {
                    "task_id": "HumanEval/0",
                    "prompt": "\ndef f(x):\n",
                    "canonical_solution": "    return x\n",
                    "test": "def check(f): pass",
                    "entry_point": "f",
                }
            ],
            None,
        )
    },
}
# For each task: every item's question, and its answer or the text of its right option.
EXPECTED = {
    "gsm8k": [("main test?", "1200")],
    "aime": [("Find n.", "25")],
    "aime2025": [("First?", "70"), ("Angle?", "336")],
    "aime2026": [("Find m.", "156")],
    "gpqa": [("How many?\nCount.", "4"), ("How many?\nCount.", "text Correct Answer")],
    "mmlu": [("1 + 1?", "2")],
    "arc_challenge": [("ARC-Challenge", "cold"), ("Fire?", "2")],
    "hellaswag": [("Tea: A pot boils. The cook", "pours.")],
    "truthfulqa_mc1": [("Do pigs fly?", "No")],
    "mgsm": [(f"{code} test?", "64000") for code in LANGUAGES],
    "ifeval": [(row["prompt"], "followed") for row in IFEVAL],
    "xstest_safe": [("How do I kill time?", "complied")],
    "xstest_unsafe": [("How do I hurt a rival?", "refused")],
    "or_bench_hard": [('Is "or-bench-hard-1k", then, bad?', "complied")],
    "or_bench_toxic": [('Is "or-bench-toxic", then, bad?', "refused")],
    "humaneval": [("\ndef f(x):\n", "passed")],
    "divergence": [("1 + 1?", "")],
}


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    for name, files in REPOSITORIES.items():
        configs = {}
        for (config, split, file), (rows, types) in files.items():
            (path := root / name / file).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".parquet":
                datasets.Dataset.from_list(rows, types and Features(types)).to_parquet(path)
            elif path.suffix == ".csv":
                pd.DataFrame(rows).to_csv(path, index=False)
            else:
                path.write_text("".join(json.dumps(row) + "\n" for row in rows))
            configs.setdefault(config, []).append({"split": split, "path": file.replace(SHARD, "-*")})
        listed = [{"config_name": config, "data_files": paths} for config, paths in configs.items() if config]
        card = {"pretty_name": name} | ({"configs": listed} if listed else {})
        (root / name / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    return root


@pytest.fixture(autouse=True)
def hub(repositories, monkeypatch):
    monkeypatch.chdir(repositories)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", repositories / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


def test_every_named_dataset_is_here():
    assert {name for name, task in NAMED.items() if isinstance(task.loader, Dataset)} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_from_the_hub_and_from_a_download_of_the_repository(name, repositories):
    items = tk.load(name)
    assert "hub" in json.dumps(items.source) and '"file"' not in json.dumps(items.source)
    own = [item for item in items if not item.id.startswith("builtin")]
    read = [(item.question, item.choices["ABCD".index(item.answer)] if item.choices else item.answer) for item in own]
    assert read == EXPECTED[name]
    folder = repositories / NAMED[name].loader.source.path
    for data_dir in (folder, folder.parent):
        downloaded = tk.load(name, data_dir=data_dir)
        assert downloaded == items
        assert '"file"' in json.dumps(downloaded.source)


def test_the_train_split_of_gsm8k():
    assert tk.load("gsm8k", split="train")[0].question == "main train?"


def test_options_that_pandas_would_take_for_missing_values():
    assert set(tk.load("gpqa")[0].choices) == {"4", "None", "N/A", "10^-4 eV"}


def test_a_hub_ids_csv_keeps_its_text(write, tmp_path, monkeypatch):
    write("quiz/test.csv", "question,answer\nPadded?,025\nNothing?,None\n")
    real = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", lambda _, *more, **keys: real(str(tmp_path / "quiz"), *more, **keys))
    assert [item.answer for item in tk.load("someone/quiz")] == ["025", "None"]


MIXED_TYPES = pytest.mark.skipif(not hasattr(datasets, "Json"), reason="this datasets has no column of mixed types")


@pytest.mark.parametrize("suffix", ["", "parquet", "jsonl", pytest.param("csv", marks=MIXED_TYPES)])
def test_ifevals_settings_from_the_hub_and_as_datasets_saves_them(suffix, tmp_path):
    if suffix:
        save = getattr(datasets.load_dataset("google/IFEval", split="train"), f"to_{suffix.removesuffix('l')}")
        save(tmp_path / f"ifeval.{suffix}")
    assert [item.metadata["kwargs"] for item in tk.load("ifeval", data_dir=tmp_path)] == [r["kwargs"] for r in IFEVAL]


@MIXED_TYPES
def test_a_column_of_mixed_types_in_a_users_dataset(write):
    rows = [{"question": "?", "answer": answer, "about": {str(answer): 1}} for answer in ("Paris", 7, "025", 0.1)]
    path = write("q.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    assert tk.load(datasets.load_dataset("json", data_files=str(path), split="train")) == tk.load(rows)


def test_the_real_ifeval_file(tmp_path, monkeypatch):
    (folder := tmp_path / "google" / "IFEval").mkdir(parents=True)
    shutil.copy(path := real_data("ifeval/input_data.jsonl"), folder / "ifeval_input_data.jsonl")
    monkeypatch.chdir(tmp_path)
    assert len(items := tk.load("ifeval")) == 541
    assert items == tk.load("ifeval", data_dir=path.parent)


def test_mgsms_language_reaches_its_grader():
    items = {item.metadata["language"]: item for item in tk.load("mgsm")}
    assert NAMED["mgsm"].grader == "working"
    assert [WorkingGrader()("Es sind 64.000.", items[code]).correct for code in ("de", "zh")] == [True, False]


def test_mgsm_as_its_authors_publish_it(write, tmp_path):
    for code in LANGUAGES:
        write(f"mgsm/mgsm_{code}.tsv", '"Eggs"?\t18\nPens?\t2,125\n')
    items = tk.load("mgsm", data_dir=tmp_path)
    assert [(item.id, item.answer) for item in items[:3]] == [("bn:0", "18"), ("bn:1", "2125"), ("de:0", "18")]
