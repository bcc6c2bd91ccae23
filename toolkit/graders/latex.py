"""Reads a mathematical answer and spells it one way. Leaves algebra to `equality`."""

import re
import unicodedata

from toolkit.core.errors import InputError
from toolkit.graders import equality
from toolkit.graders.numerals import lone
from toolkit.graders.numeric import NumberReader, amounts
from toolkit.graders.phrases import BREAK, DENIAL, JOINED
from toolkit.graders.statements import LONGEST, TAIL, Hedge, unwrap

FORMULA = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$((?:\\.|[^$\\])+?)\$(?!\d)", re.S)
WORD = re.compile(
    r"(?<![\\A-Za-z])(?!(?:sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|pi|inf)\b)[A-Za-z]{3,}|\b(?:is|or|so)\b"
)
SYMBOLS = {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "±": r"\pm ", "∪": r"\cup ", "−": "-"}
SYMBOLS |= {"≤": r"\le ", "≥": r"\ge ", "÷": "/", "⁄": "/", "θ": r"\theta ", "≈": r"\approx ", "°": r"^\circ"}
# A formula in running text with no marks around it: a run of terms, of which one has a sign that no plain number has.
TERM = r"(?>(?:sqrt|pi\b|(?<![A-Za-z])[A-Za-z](?![A-Za-z])|\.(?=\d)|[\d√∛∜πθ∞()/^⁰¹²³⁴-⁹⁻¼-¾⅐-⅞])+)"
BARE = re.compile(rf"-?{TERM}(?: ?[-+±×·*/=≈] ?-?{TERM})*")
SIGN = re.compile(r"[√∛∜π∞]|sqrt|pi\b|(?:(?<![\d ])|^|[-+=] )\d*[a-ln-z)][⁰¹²³⁴-⁹^]")
ROW_SPACE = re.compile(r"(?<=\\\\)\[-?[\d.]{1,6} ?(?:pt|e[mx]|[mc]m)\]")
NAME = re.compile(r"(?:[^=<>,+(-]|(?<=\^)-|(?<=\^\{)-|\([^()=]*\))+=(?=[^=]+$)")  # as A^{-1}= or f(x,y)=
REWRITES = [
    (
        r"(?s)(?:\\left ?)?[(\[]\s*\\begin\{(?:array\} ?\{[lcr| ]*|matrix)\}(.*?)\\end\{\w+\}\s*(?:\\right ?)?[)\]]",
        r"\\begin{pmatrix}\1\\end{pmatrix}",
    ),
    (r"(?<=\{)[pbB](?:small)?matrix\*?(?=\})", "pmatrix"),
    (r"\\\\\s*(?=\\end)", ""),
    (r"∛ ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt[3]{\1\2}"),
    (r"∜ ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt[4]{\1\2}"),
    (r"\\(?:left|right|displaystyle|[Bb]igg?[lr]?)(?![a-z])|(?<!\\)\\[!()\[\]]|\\?\$|\*\*$|^\*\*", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    (r"\\[dtc]frac", r"\\frac"),
    (r"(?:√|(?<![\\a-z])sqrt) ?(?:[({]([^(){}]*)[)}]|(\d+(?:\.\d+)?|[a-z]|\\pi))|\\sqrt ?(\w)", r"\\sqrt{\1\2\3}"),
    (r"(?<![\\a-z])pi\b", r"\\pi"),
    (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"([_^])\{(\w)\}(?!\d)", r"\1\2"),
    (r"\\text ?\{ ?,? ?(?:and|or) ?\}| (?:and|or) ", ", "),
    (r"(?<=[\d}i]) ?\\(?:text|mbox|mathrm) ?\{ +[a-z /]+\}(?:\^\d)?$", ""),
    (r",(?:\s*,)+", ","),
    (r"(\\[A-Za-z]+ )\s*(?=[A-Za-z])|(, )\s*(?=\d{3}(?!\d))|\s+", r"\1\2"),  # "1, 250" is not "1,250"
]


def normalise(latex: str) -> str:
    assigned = re.sub(r"^[A-Za-z] ?= ?", "", latex.strip("$ "))
    if not re.search(r"\d *[A-Za-z]+\W*$|, |\(.*,", assigned) and (number := lone(assigned)) is not None:
        return number
    latex = re.sub(
        "[⁰¹²³⁴-⁹⁻]+", lambda power: f"^{{{unicodedata.normalize('NFKC', power[0])}}}", ROW_SPACE.sub("", latex)
    )
    latex = re.sub("[¼-¾⅐-⅞]", lambda part: f"({unicodedata.normalize('NFKC', part[0])})", latex)
    latex = latex.translate({ord(symbol): command for symbol, command in SYMBOLS.items()}).strip()
    for pattern, replacement in REWRITES:
        latex = re.sub(pattern, replacement, latex)
    latex = latex.rstrip(".,")
    return letter[1] if (letter := re.fullmatch(r"\(?([A-E])\)?", unwrap(latex))) else latex


def _is_formula(text: str) -> bool:
    return not WORD.search(re.sub(r"\\(?:text\w*|mbox|mathrm|begin|end|operatorname) ?\{[^{}]*\}", "", text))


def _marked(span: str) -> str:
    """The sentence with dollar signs around each formula that stands bare or in bold."""
    span = re.sub(r"(?<=[\dπ)]) ((?:[mck]?m|in|ft)[²³]?)\*\*", r"** \1", span)
    bold = [part for part in re.findall(r"\*\*(.+?)\*\*", span) if re.search(r"\d", part) and _is_formula(part)]
    if len(bold) == 1 and not lone(bold[0]) and "$" not in span:
        return span.replace(f"**{bold[0]}**", f"${bold[0]}$")

    def mark(run: re.Match[str]) -> str:
        aside = run[0].count("(") != run[0].count(")") or span[: run.start()].count("(") > span[: run.start()].count(
            ")"
        )
        return f"${run[0]}$" if SIGN.search(run[0]) and not aside else run[0]

    return BARE.sub(mark, span)


def _is_list(latex: str) -> bool:
    return bool(re.search(r",|\\pm|\\cup|\\\{", latex))


class MathReader(NumberReader):
    def __init__(self, gold: str, choices: tuple[str, ...]) -> None:
        braces = re.sub(r"\\[\\{}]", "", gold)
        if len(gold) > LONGEST or braces.count("{") != braces.count("}") or not normalise(gold):
            raise InputError(f"the gold answer {gold[:80]!r} is not a LaTeX expression")
        self.gold = normalise(re.sub(r"(?s)^\W*\\boxed\{(.*)\}\W*$", r"\1", gold))
        self.several = _is_list(self.gold) or bool(re.search(r"[<>]|\\[lg]e", self.gold))
        self.variable = re.match(r"\$?([xyz]) ?=", gold)

    def prepare(self, text: str, language: str | None) -> str:
        """A comma between digits is a list's, unless one number is due."""
        text = ROW_SPACE.sub("", text)
        return super().prepare(text, language) if amounts(self.gold) else text

    def box(self, content: str) -> str | None:
        exact, *rounded = re.split(r"≈|\\approx", content)
        if rounded and re.search(r"[\d√π]", exact.rpartition("=")[2]):
            return self.box(exact.strip())
        if not self.several and re.search(r"\bor\b", content):
            first, second = (self.box(part.strip()) for part in re.split(r"\bor\b", unwrap(content), maxsplit=1))
            if first and second and not self.same(first, second):
                raise Hedge
            return first or second
        stated = re.match(r"([xyz]) ?=", content)
        if stated and self.variable and stated[1] != self.variable[1] and amounts(self.gold):
            return "".join(content.split())  # the line y = 5 is not the line x = 5
        if amounts(self.gold) and re.search(r"\d [a-z]{2}", content) and (number := lone(content)):
            return number
        return normalise(content) or None

    def _formulas(self, span: str) -> list[tuple[int, str]]:
        """The formulas of a sentence with where they start; a run such as "$2$ and $5$" is one where lists are due."""
        found: list[tuple[int, str]] = []
        end = 0
        for formula in FORMULA.finditer(span):
            latex = "".join(formula.groups("")).strip()
            if not _is_formula(latex) or DENIAL.search(span[: formula.start()]):
                continue
            if found and JOINED.fullmatch(gap := span[end : formula.start()]) and (self.several or "or" not in gap):
                found[-1] = (found[-1][0], f"{found[-1][1]}, {latex}")
            else:
                found.append((formula.start(), latex))
            end = formula.end()
        return found

    def opening(self, span: str) -> str | None:
        if not FORMULA.search(span) and "\\" not in span and re.fullmatch(r"\$[^$]+\$ [a-z]{2}\W*", _marked(span)):
            span = _marked(span)  # a short unit would pass for two variables
        first = BREAK.split(span)[0].strip("*. ")
        formulas = self._formulas(span)
        if formulas and re.fullmatch(r"\W*(?:(?:either|exactly|simply|equal to) \W*)?", span[: formulas[0][0]]):
            return self.box(formulas[0][1])
        joined = re.sub(r" (?:and|or) ", ", ", first) if self.several else first
        head = WORD.split(joined)[0].rstrip("*,( ") if not _is_formula(joined) else joined
        if re.search(r"[\d\\π∞]|\w ?[-+^/] ?\w|^\w$", head) and lone(head) is None:
            return self.box(head)
        return super().opening(span)

    def sentence(self, span: str) -> str | None:
        if not FORMULA.search(span) and "\\" not in span:
            span = _marked(span)
        if formulas := self._formulas(span):
            valued = [formula for formula in formulas if not re.fullmatch(r"\\?[A-Za-z]+", formula[1])] or formulas
            start, latex = valued[-1]
            later = FORMULA.sub("", span[start:])
            return (
                re.search(r"\b(?:is|(?:gives|yields|has) an? \w+ of) \W*\d", later) and super().sentence(later)
            ) or self.box(latex)
        tail = re.split(r"\b(?:is|are|equals|gives|get|to)\b:? ", span)[-1]
        if re.search(r"[\d\\π]", tail) and _is_formula(tail.replace(" and ", ",")) and not re.search(r"[-+=]$", tail):
            return self.opening(tail)
        return super().sentence(span)

    def prose(self, text: str) -> str | None:
        one_line = FORMULA.sub(lambda formula: formula[0].replace("\n", " ").replace(". ", ""), text[-TAIL:])
        return super().prose(one_line)

    def same(self, first: str, second: str) -> bool:
        if first == second or (amounts(first) and amounts(second)):
            return super().same(first, second)
        if unwrap(first) == unwrap(second):
            return True
        if first.startswith(("(", "[")) and first.replace(", ", ",") == second.replace(", ", ","):
            return True
        if self.variable and any(re.match(rf"(?!{self.variable[1]})[xyz]=[^a-z]+$", text) for text in (first, second)):
            return False
        bases = [re.fullmatch(r"(\w+)_\{?(\d+)\}?", text) for text in (first, second)]
        if bases[0] and bases[1]:
            return bases[0].groups() == bases[1].groups()
        if "=" not in first and (name := NAME.match(second)):
            return self.same(first, second[name.end() :])
        return equality.equal(first, second)
