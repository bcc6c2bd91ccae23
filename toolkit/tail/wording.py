"""What a benchmark and a run on it both say of where the questions came from. Knows only the provenance."""

from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.runs.wording import counted, model_words

KIND_WORDS = {
    "lookup": "A look-up question names the subject of one of the facts, which stand together at the depth.",
    "no_overlap": "A no-overlap question shares no content word with the facts, which stand together at the depth.",
    "multi_hop": "A multi-hop question joins a fact at the depth to one that is half a window away.",
    "count": "A count question asks how many of the facts have one subject; they are spread over the window, with the "
    "middle one at the depth.",
    "single": "A single-fact question has no rival: its wrong options are not in the window.",
}


def unit_note(provenance: Json) -> Note:
    return Note("tokenizer", f"Lengths are in tokens of {provenance['tokenizer']['name']}.")


def origin_words(provenance: Json) -> str:
    """Where a benchmark's questions came from, for a methods section."""
    counts = {"dropped": len(provenance.get("dropped", [])), "edited": provenance.get("edited", 0)}
    changes = " and ".join(f"{verb} {counted(count, 'question')}" for verb, count in counts.items() if count)
    review = f" In review we {changes}." * bool(changes)
    if "imported" in provenance:
        return f"The questions and windows were made by TAIL.{review}"
    text = provenance["text"]
    source = f"a text of {text['tokens']:,} tokens (content hash {text['sha256'][:12]}), with seed {provenance['seed']}"
    if "own" in provenance:
        return f"The questions are our own, each with a passage as its evidence in {source}.{review}"
    if not provenance["writer"]:
        kinds, rivals = provenance.get("kinds", []), provenance.get("rivals")
        sets = (
            f" Facts came with {counted(rivals, 'rival')} of the same form, one for each wrong option, and up to "
            f"{rivals + 1} questions, one for each option, shared a window. Where options' texts were scored, they "
            "followed the opening words of an answer."
            if rivals
            else ""
        )
        described = "".join(f" {KIND_WORDS[kind]}" for kind in kinds if rivals)
        return f"The questions ask for made-up facts planted in {source}.{sets}{described}{review}"
    restated, others = "", "the best other passages"  # the checks of a benchmark that was saved without `restated`
    if provenance.get("restated"):
        restated, others = (
            "question and answer restated a sentence of their passage, and ",
            "the nearest sentences elsewhere",
        )
    return (
        f"The questions were written by {model_words(provenance['writer'])} from {source}, and kept if {restated}"
        f"{model_words(provenance['checker'])} answered them from their own passage, but neither from {others} nor "
        f"with no document.{review}"
    )
