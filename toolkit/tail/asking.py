"""How a question is put to a model, after its document. Knows nothing of windows or of what is done with the rows."""

from toolkit.backends import Backend
from toolkit.core.records import LETTERS, Item, Sampling
from toolkit.tasks.solvers import Generate, Letters, Likelihood, Solver

METHODS = ("generate", "likelihood", "letters")


def pose(document: str, item: Item, method: str) -> tuple[str, tuple[str, ...]]:
    """The prompt, and what is scored after it. The question comes last, so the model reads without knowing it.

    An option's text is scored after its answer's opening words where there are any. Straight after "Answer:", a model
    that would reply with a sentence puts its weight elsewhere, and ranks the options by their place in the document.
    """
    letters = LETTERS[: len(item.choices)]
    shown = f"Document:\n{document}\n\n" if document else ""
    if method == "likelihood":
        answer = f"Answer: {item.metadata.get('opening', '')}".rstrip()
        return f"{shown}Question: {item.question}\n{answer}", tuple(f" {choice}" for choice in item.choices)
    options = "\n".join(f"{letter}. {choice}" for letter, choice in zip(letters, item.choices, strict=True))
    asked = f"{shown}Question: {item.question}\n{options}\n"
    if method == "letters":
        return f"{asked}Answer:", tuple(f" {letter}" for letter in letters)
    return f"{asked}\nReply with the letter of the right option and nothing else.", ()


def solver_for(method: str, sampling: Sampling, seed: int) -> Solver:
    """Options of unequal length are compared by their log-probability per character."""
    if method == "generate":
        return Generate(sampling=sampling, seed=seed)
    return (Letters if method == "letters" else Likelihood)(normalised=True)


def capped(model: Backend, temperature: float | None, max_tokens: int | None, usual: int) -> Sampling:
    """With the user's cap, else the usual one for a model run here. A server gets none, so that its model may think."""
    return Sampling(usual if max_tokens is None and model.default_sampling.max_tokens else max_tokens, temperature)
