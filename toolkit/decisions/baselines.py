"""What needs no language model: the commonest label, and a TF-IDF classifier. They answer a benchmark's own rows."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.decisions.examples import Examples
from toolkit.decisions.questions import show
from toolkit.decisions.scaling import Scaling
from toolkit.loaders.cells import quoted
from toolkit.runs.wording import counted

MAJORITY, TFIDF = "commonest label", "TF-IDF"
METHOD = (
    "TF-IDF is scikit-learn's logistic regression (C = 100) on the TF-IDF weights of words, pairs of words, and runs "
    "of 2 to 5 characters."
)

Predict = Callable[[Sequence[str]], list[dict[str, float]]]  # for each text, the chance of each label that was seen


def beside(runs: Json, rows: pd.DataFrame, training: Examples) -> tuple[dict[str, pd.DataFrame], Json, list[Note]]:
    """Each baseline's answers to the rows, its provenance, and how it is unlike the `runs`. Fitting is not timed."""
    if taken := runs.keys() & {MAJORITY, TFIDF}:
        raise InputError(f"a baseline is called {min(taken)}; give that benchmark another name")
    known: dict[str, list[tuple[str, str, str]]] = {key: [] for key in rows["question_id"]}
    for example in training:
        for key, label in example.labels.items():
            question = example.questions[key]
            known.get(key, []).append((show(example.state), show(question.instructions), question.titles[label]))
    for key, own in rows.groupby("question_id"):
        if not {title for *_, title in known[str(key)]} & set(own["options"].explode()):
            raise InputError(f"no example for the baselines has a label that answers question {quoted(key)}")
    answers, provenance = {}, {}
    about = {"scaling": Scaling().model_dump(), "data": training.provenance(), "seen": sorted(set(training.hashes()))}
    for name, fit in [(MAJORITY, _commonest), (TFIDF, _tfidf)]:
        logits, seconds = {}, 0.0
        for key, own in rows.groupby("question_id"):
            states, wordings, labels = zip(*known[str(key)], strict=True)
            varies = len(set(wordings)) > 1  # a question of each example's own is part of its text
            predict = fit([f"{s}\n{w * varies}" for s, w in zip(states, wordings, strict=True)], labels)
            started = time.perf_counter()
            chances = predict([f"{s}\n{w * varies}" for s, w in zip(own["state"], own["question"], strict=True)])
            seconds += time.perf_counter() - started
            for place, options, seen in zip(own.index, own["options"], chances, strict=True):
                # One more example, spread over the options, keeps a label that was never seen from costing infinity.
                shares = [seen.get(option, 0) * len(labels) + 1 / len(options) for option in options]
                logits[place] = np.log(shares).tolist()
        answers[name] = Scaling().rescaled(rows.assign(status="ok", logits=pd.Series(logits), option_mass=np.nan))
        provenance[name] = about | {"model": {"name": name}, "seconds": seconds, "questions": len(rows)}
    return answers, provenance, _unfairness(runs, rows, set(about["seen"]))


def costs(run: Json) -> Json:
    """The labelled examples that a run learnt from, and its time. A file of another tool or release may not say."""
    adapter, scaling = run.get("about", {}).get("adapter"), run["scaling"]
    unknown = (adapter and not run.get("seen")) or (scaling.get("path") and not scaling.get("seen"))
    timed = 1000 * run["seconds"] / run["questions"] if "questions" in run else np.nan
    return {"labels": np.nan if unknown else len(_seen(run)), "ms_per_decision": timed}


def _seen(run: Json) -> set[str]:
    return {*run.get("seen", ()), *run["scaling"].get("seen", ())}


def _unfairness(runs: Json, rows: pd.DataFrame, known: set[str]) -> list[Note]:
    notes = []
    if count := rows.drop_duplicates("example")["state_hash"].isin(known).sum():
        notes.append(Note("overlap", f"The baselines learnt from {count} of the test examples, which flatters them."))
    for name, run in runs.items():
        if more := len(_seen(run) - known):
            text = f"It learnt from {counted(more, 'labelled example')} that the baselines were not given."
            notes.append(Note("other_labels", text).about(name))
    for note in notes:
        warnings.warn(note, stacklevel=4)
    return notes


def _commonest(_: Sequence[str], labels: Sequence[str]) -> Predict:
    shares = {label: count / len(labels) for label, count in Counter(labels).items()}
    return lambda texts: [shares] * len(texts)


def _tfidf(texts: Sequence[str], labels: Sequence[str]) -> Predict:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    if len(set(labels)) < 2:
        return _commonest(texts, labels)
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, characters), LogisticRegression(C=100, max_iter=1000))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # as it is with a shot or two a label
        model.fit(texts, labels)
    return lambda asked: [dict(zip(model.classes_, row, strict=True)) for row in model.predict_proba(asked)]
