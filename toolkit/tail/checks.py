"""Whether a question needs its own passage and no other. Knows nothing of who wrote it."""

from collections.abc import Mapping, Sequence

import bm25s

from toolkit.backends import Backend
from toolkit.core.records import FAILURES
from toolkit.graders import RuleGrader
from toolkit.runs.rows import Case
from toolkit.runs.runner import Job, answer
from toolkit.tail.asking import capped, pose, solver_for
from toolkit.tail.phrases import sentences, terms
from toolkit.tail.questions import Question
from toolkit.tail.texts import content_words

RETRIEVED, SEARCHED = 3, 30  # sentences from the rest of the text: those shown, out of BM25's best
CHECKS = {"no_document": False, "own_passage": True, "other_passages": False}  # whether it must be answered rightly


class Checker:
    """The checks run from the cheapest to the dearest, each on what the one before let through."""

    def __init__(self, model: Backend, passages: Sequence[str], seed: int, max_tokens: int | None) -> None:
        self.model, self.sentences = model, list(dict.fromkeys(one for text in passages for one in sentences(text)))
        self.method = "likelihood" if "score" in model.verbs else "generate"
        self._solver = solver_for(self.method, capped(model, 0, max_tokens, 256), seed)
        self._index = bm25s.BM25()
        self._index.index([content_words(one) or ["-"] for one in self.sentences], show_progress=False)

    def others(self, question: Question) -> list[str]:
        """The sentences of other passages that are likeliest to give the answer away.

        To do so, one must hold most of the answer's terms and a third of the question's.
        """
        own = " ".join(question.evidence.split())
        asked, right = set(terms(question.question)), set(terms(question.right))

        def telling(sentence: str) -> bool:
            held = set(terms(sentence))
            return 2 * len(right - held) < max(1, len(right)) and 3 * len(asked & held) >= len(asked)

        scores = self._index.get_scores(content_words(f"{question.question} {question.right}") or ["-"])
        ranked = (self.sentences[place] for place in (-scores).argsort(kind="stable")[:SEARCHED])
        return [one for one in ranked if one not in own and telling(one)][:RETRIEVED]

    def faults(self, questions: Mapping[int, Question]) -> dict[int, tuple[str, str]]:
        """For each question that is dropped, the check that dropped it and what happened."""
        dropped: dict[int, tuple[str, str]] = {}
        for check, wanted in CHECKS.items():
            left = [index for index in questions if index not in dropped]
            left = [index for index in left if check != "other_passages" or self.others(questions[index])]
            cases = [self._case(questions[index], check) for index in left]
            rows = answer(Job(check, self.model, self._solver, cases, RuleGrader("choice")))
            for index, row in zip(left, rows, strict=True):
                if row["status"] in (*FAILURES, "cut_off"):  # which does not show that it cannot be answered
                    dropped[index] = "failed", f"checker: {row['error'] or 'cut off; raise max_tokens'}"
                elif row["correct"] != wanted:
                    chosen = dict(zip("ABCDEF", row["choices"], strict=True)).get(row["extracted"])
                    dropped[index] = check, f"the checker chose: {chosen}" if chosen else "it gave no answer"
        return dropped

    def _case(self, question: Question, check: str) -> Case:
        shown = self.others(question) if check == "other_passages" else [question.evidence] * (check == "own_passage")
        prompt, options = pose("\n\n".join(shown), item := question.item(), self.method)
        return Case(item, prompt, 0, options)
