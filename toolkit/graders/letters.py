"""Reads the option that a reply chooses, by its letter or its text. Knows nothing of where answers stand."""

import re

from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS
from toolkit.graders.numerals import lone
from toolkit.graders.phrases import BREAK, FOREIGN_AND, FOREIGN_ANSWER, FOREIGN_DENIAL, FOREIGN_OR, REASON, UNSPACED
from toolkit.graders.statements import TAIL, Hedge, Reader, sentences, unwrap
from toolkit.graders.words import NEGATION, fold, shield

NAME = r"(?i:option|choice|letter|answer|statement|opción|opção|opzione|вариант)"
FILLER = re.compile(
    rf"(?:[\s\"'“‘:「【]|(?i:the|either|both|probably|most likely|likely|clearly|definitely|la|die)\b|{NAME}\b"
    r"|选项|選項|選択肢|ข้อ)*"
)
LEAD_IN = re.compile(r"[,;:，] ?| [-–—] |—|\b(?:think|believe|say|guess|be|is|it's|with|to|suggests?|supports?) ")
LETTER = re.compile(rf"([(\[{{<]*) ?([A-Za-z])(?![^\W{UNSPACED}]|['+=°]|-\w|\.\w| [=<>+])")
AFTER_LETTER = re.compile(  # words that follow neither the article nor the pronoun
    r" (?:because|since|as|is|was|and|or|but|seems|which|with|if|given|here|for|not|by|from|in|on|at|after|when|while"
    r"|(?:al)?though|whereas|(?:due|according|owing) to|based (?:up)?on|rather than|instead of)\b(?!-)"
)
RUN = re.compile(r"(?: [A-Z])+\.?|\)(?: ?\([A-Z]\))+\.?")  # the rest of "B C" or "(A)(C)"
FULL_WIDTH = {ord(character) + 0xFEE0: character for character in f"{LETTERS}()"}
LIST = re.compile(
    rf"[)\]]?(?: ?(?:[,/&;]|,? and|,? or) ?|{FOREIGN_OR}|{FOREIGN_AND})(?:option )?\(?([A-Za-z])\)?"
    r"(?: ?[.,/&)。、]| and | or | are |[均都]|です| *$)"
)
PRAISED = re.compile(
    rf"(?<![^\W{UNSPACED}])(?<!')\(?([A-Z])\)?(?:(?: \([^()]{{1,60}}\))? (?:is|must be|would be|seems) "
    r"(?:therefore |clearly )?(?:the )?(?:only |most )?(?:correct|right|best|answer)\b"
    r"| ?(?:选?项)?是?(?:正确|正確|符合题意)| ?が正(?:しい|解)| (?:ist richtig|es (?:la )?correct[ao]|est correcte?)\b)"
)
MENTION = re.compile(
    rf"\b{NAME} \(?([A-Z])\b|(?<!\w)\(([A-Z])\)|(?<![\w(])([A-Z])\)"
    r"|(?:\b(?:is|[Ii]t's|be|[Ss]o|[Hh]ence|[Tt]hus|[Tt]herefore)[,:]?|:) ([A-Z])\W*$"
)
REJECTION = re.compile(
    r"\b(?:wrong|incorrect|false|trap|fails|eliminat(?!ion)\w+|rule[ds]? out|tempting|distractor)\b", re.I
)


def _clean(text: str) -> str:
    return (
        re.sub(r"\\[][()]|[$*]|(?<!\w)_|_(?!\w)|\\(?:left|right|[,; ])", "", unwrap(text)).translate(FULL_WIDTH).strip()
    )


class ChoiceReader(Reader):
    def __init__(self, gold: str, choices: tuple[str, ...]) -> None:
        self.choices = choices
        self.texts = dict(zip(LETTERS, (fold(shield(choice, choices)) for choice in choices), strict=False))
        self.gold = _clean(gold).strip("(). ").upper()
        self.letters = set(self.texts or (LETTERS if self.gold > "J" else LETTERS[:10]))
        if self.gold not in self.letters:
            if (letter := self._by_text(shield(gold, choices))) is None:
                options = f"one of the {len(choices)} choices (A-{max(self.letters)})" if choices else "a letter"
                raise InputError(f"the gold answer {gold[:80]!r} is not {options}")
            self.gold = letter

    def prepare(self, text: str, language: str | None) -> str:
        return shield(text, self.choices)

    def same(self, first: str, second: str) -> bool:
        """Two options with one text are one answer."""
        texts = dict(zip(LETTERS, map(str.strip, self.choices), strict=False))
        return first == second or (first in texts and texts[first] == texts.get(second))

    def _by_text(self, span: str) -> str | None:
        folded = fold(span)
        hits = [letter for letter, text in self.texts.items() if text and text == folded]
        if len(hits) > 1:  # options that differ in case or punctuation alone
            hits = [letter for letter in hits if self.choices[LETTERS.index(letter)].strip(" .") == span.strip(" .")]
        if not hits and (number := lone(span)):
            hits = [letter for letter, text in self.texts.items() if text == number]  # "4.0 kg" for "4"
        return hits[0] if hits and all(self.same(hits[0], hit) for hit in hits) else None

    def _by_letter(self, text: str) -> str | None:
        start = filler.end() if (filler := FILLER.match(text)) else 0
        if not (found := LETTER.match(text, start)) or (letter := found[2].upper()) not in self.letters:
            return None
        rest = text[found.end() :]
        may_be_word = (found[2] in "AI" or found[2].islower()) and not found[1] and re.match(r" \w", rest)
        if may_be_word and not AFTER_LETTER.match(rest) and self._by_text(rest) != letter:
            return None
        if re.match(r"\)? (?:is|was) (?:not|wrong|incorrect)\b| ?(?:选?项)?是?(?:错|不)", rest):
            return None
        if FOREIGN_DENIAL.match(re.sub(r"^\)? (?:ist|es|est|é|è) ", "", rest)):
            return None
        if (other := LIST.match(rest)) and other[1].upper() in self.letters - {letter}:
            raise Hedge
        in_a_row = RUN.fullmatch(rest) and set(re.findall("[A-Z]", rest)) <= self.letters - {letter}
        if in_a_row and self._by_text(rest) != letter:
            raise Hedge
        return letter

    def opening(self, span: str) -> str | None:
        text = _clean(span)
        if len(text.strip("().")) == 1 and (letter := self._by_letter(text)):
            return letter
        first = BREAK.split(text)[0]
        clause = re.split(r"[,;(]| or ", REASON.split(first)[0])[0]
        return self._by_text(span) or self._by_letter(text) or self._by_text(first) or self._by_text(clause)

    def labelled(self, span: str) -> str | None:
        return self.opening(span) or self._after_lead_in(BREAK.split(_clean(span))[0])

    def _after_lead_in(self, text: str) -> str | None:
        """The letter in "Based on the data, C", where no other letter or denial comes before it."""
        for lead_in in LEAD_IN.finditer(text):
            before, rest = text[: lead_in.start()], text[lead_in.end() :]
            if NEGATION.search(before) or REJECTION.search(before) or re.search(r"\b[B-HJ-Z]\b|\bA\W*$", before):
                break
            alone = re.match(r"\(?[A-Z](?:[).,;:。]| ?$| \(| [-–—] | (?:because|since|as|or|and)\b)", rest)
            if alone and not REJECTION.search(REASON.split(rest)[0]):
                return self._by_letter(rest)
        return None

    def box(self, content: str) -> str | None:
        text = _clean(content)
        formula = re.search(r"[\\^=<>+]", text) and not re.match(r"\(?[A-Z][).:]", text)
        letter = self._by_text(content) if formula else self.opening(re.sub(r"(?i)^answer:?", "", text))
        if letter and re.search(r"\bor \(?[A-Z]\b", text):
            raise Hedge
        return letter

    def sentence(self, span: str) -> str | None:
        text = _clean(span)
        if len(text.strip("().")) == 1:
            return self._by_letter(text)
        if letter := self._by_text(span):
            return letter
        clause = re.split(r"\b(?:because|since)\b|, not\b", text)[0].strip() or text.rpartition(",")[2]
        clause = re.split(r"[,;] (?:so|thus|hence|therefore|but|(?=it's |it is ))", clause)[-1]
        if NEGATION.search(clause) or REJECTION.search(clause):
            return None
        named = {"".join(groups) for groups in MENTION.findall(clause)} & self.letters
        if (pair := re.search(r"\b([A-Z])\)?,? or \(?([A-Z])\b", clause)) and set(pair.groups()) <= self.letters:
            raise Hedge
        if not named and (word := re.search(FOREIGN_ANSWER, clause, re.I)) and not FOREIGN_DENIAL.search(clause):
            named = set(re.findall(r"\b[A-Z]\b", clause[word.end() :])) & self.letters
        if not named:
            folded = fold(clause)
            said = {
                letter: option
                for letter, option in self.texts.items()
                if option not in ("", "a", "i") and re.search(rf"(?<![\w.-]){re.escape(option)}(?!\w|[.,]\d)", folded)
            }
            named = {
                k for k, text in said.items() if not any(text != other and text in other for other in said.values())
            }
        if not named and re.search(r"(?:[,，—]|think|say) ?[A-Z]\W*$", clause):
            return self._after_lead_in(clause)
        return min(named) if named and all(self.same(min(named), letter) for letter in named) else None

    def prose(self, text: str) -> str | None:
        if len(text) <= TAIL and not re.fullmatch(r"\W*[^\W\d]\W*", text) and (letter := self._by_text(text)):
            return letter
        lines = [line for line in map(_clean, text[-TAIL:].splitlines()) if line]
        parts = [part for part in sentences("\n".join(lines)) if not re.match(r"(?i)if\b", part) and part[-1] != "?"]
        praised = [(part, found) for part in parts for found in PRAISED.finditer(part) if found[1] in self.letters]
        if praised:
            part, found = praised[-1]
            if re.search(r"\b[A-Z]\)?,? (?:n?or|and) (?:option )?$|[A-Z][、和或]$", part[: found.start()]):
                raise Hedge
            if not re.search(r"(?:n't|not) (?:think|believe)", part[: found.start()]):
                return found[1]
        marked = [line for line in lines if re.match(r"(?:- )?\(?[A-Za-z](?:[).:](?: |$)| [-–—] |$)", line)]
        if len(marked) > 1 and len(lines[0].strip("().")) == 1 and len(marked[1]) > 3:
            marked = marked[:1]  # a bare letter, then a walk through the options
        if len(marked) == 1 and (letter := self.opening(marked[0].removeprefix("- "))):
            if re.search(r"\bor (?:maybe )?\(?[A-Z]\b", marked[0]):
                raise Hedge
            if self._by_text(marked[0][2:]) == letter or not REJECTION.search(marked[0]):
                return letter
        leads = len(lines) == 1 and re.match(r"[A-Z](?:[,/]| because| or| and)", lines[0])
        if leads and not REJECTION.search(lines[0]) and (letter := self.opening(lines[0])):
            return letter
        rest = sentences("\n".join(line for line in lines if line not in marked))
        bold = set(re.findall(r"\*\*\(?([A-Z])(?:[).][^*\n]{0,200})?\*\*", text[-TAIL:])) & self.letters
        if len(bold) == 1 and not marked and not NEGATION.search(text[-TAIL:]) and not REJECTION.search(text[-TAIL:]):
            rest = [part for part in rest if re.search(rf"\b{min(bold)}\b", part)][-1:]
            return super().prose(rest[0]) or min(bold) if rest else None
        # Working names many options, so only the end counts, or a start that nothing later contradicts.
        return super().prose("\n".join(rest[-1:])) or self._unopposed(rest)

    def _unopposed(self, parts: list[str]) -> str | None:
        letters = {self.sentence(part) for part in parts} - {None}
        return super().prose("\n".join(parts)) if len(letters) == 1 and self.sentence(parts[0]) else None
