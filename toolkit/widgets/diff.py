"""The form of the model-diff notebook, and the link to its report."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from IPython.display import display

from toolkit.backends import Backend
from toolkit.core.errors import NotComparableError
from toolkit.core.records import Json
from toolkit.diff.models import DEMO, TEMPLATES
from toolkit.tasks import available_suites
from toolkit.widgets.fields import Field, Section
from toolkit.widgets.form import Form
from toolkit.widgets.markup import View, link, notice, prose, table
from toolkit.widgets.parsing import existing, located, number, phrases, several
from toolkit.widgets.preview import checked_backend
from toolkit.widgets.results import Results
from toolkit.widgets.sections import PAPER, WHOLE, folded, model_argument

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from toolkit.diff import Audit, Location, Scan
    from toolkit.runs import Run

__all__ = ["audit_form", "causes", "report", "search"]


def audit_form(
    parameters: Mapping[str, object] | None = None,
    *,
    base: str | None = None,
    candidates: str | Sequence[str] | None = None,
    suite: str = "quick",
    tasks: str | Sequence[str] | None = None,
    limit: int | None = None,
    data_dir: str | None = None,
) -> Form:
    """The model-diff notebook's form. Each argument is a field's first value.

    Args:
        parameters: The first values of any fields, by name. A notebook passes `globals()`.
        base, candidates: Hub ids, folders or GGUF files. A candidate may also be an adapter's folder.
        suite, tasks, limit, data_dir: As in `tk.diff.run_audit`.

    Returns:
        The form. `form["audit"]` holds the arguments for `tk.diff.run_audit`; `search` reads the other sections.

    Example:
        >>> form = tk.widgets.diff.audit_form(base="org/base", candidates=["org/tuned"])
    """
    keywords = dict(locals())
    needed: Json = {"required": True, "positional": True}
    more = [
        Field("data_dir", "Data folder", parse=existing, hint="blank fetches from the hub; quick needs neither"),
        Field("margin", "Margin", parse=number(float, 1e-6, 0.99), hint="0.02, which is 2 points"),
        Field("template", "Whose template", "auto", options=TEMPLATES),
        Field("refusal_detector", "Refusal detector", parse=located, hint="rules"),
        Field("allow_code_execution", "Run the models' code, with no sandbox", False),
    ]
    listing = "one on each line; adapters' folders too"
    fields = [
        *model_argument(Field("base", "Base", hint="hub id, folder or GGUF file", **needed)),
        *model_argument(
            Field(
                "candidate", "Candidates", parse=several(str), lines=2, parameter="candidates", hint=listing, **needed
            )
        ),
        Field("suite", "Suite", "quick", options=available_suites()),
        Field("tasks", "Tasks", parse=several(str), hint="all of the suite's, which the preview lists"),
        Field("limit", "Items a task", parse=WHOLE, hint="as many as the suite has"),
        *folded("More about the audit", more),
    ]
    texts = Field("texts", "Texts", parse=existing, hint="a file or a folder; blank is the quick suite's")
    scanning = [
        Field("budget", "Words", parse=number(int, 0), parameter="scan_words", hint="blank is the whole vocabulary"),
        Field("phrases", "Phrases", parse=phrases, lines=2, hint="your own suspects, one on each line"),
    ]
    sections = {
        "audit": Section("Audit", "audit = tk.diff.run_audit({})", fields),
        "locate": Section("Locate, in the first candidate", "location = tk.diff.locate(base, candidate, {})", [texts]),
        "scan": Section("Scan, of the first candidate", "scan = tk.diff.scan(base, candidate, {})", scanning),
    }
    return AuditForm("diff", sections | {"paper": PAPER}, parameters, keywords)


class AuditForm(Form):
    @property
    def code(self) -> str:
        """The searches take their models from the audit's section."""
        models = self._read("audit")
        both = f"({models['base']!r}, {models['candidate'][0]!r}, "
        return super().code.replace("(base, candidate, ", both)

    def _preview(self) -> str:
        """An audit settles its chat template once the models are open, so these prompts are without it."""
        from toolkit.diff.plan import make_plan

        asked = self["audit"]
        settings = {
            name: asked[name] for name in ("tasks", "limit", "data_dir", "allow_code_execution") if name in asked
        }
        rows = []
        for model in [asked["base"], *asked["candidate"]]:
            if isinstance(model, str) and model != DEMO and not Path(model).expanduser().exists():
                checked_backend({"model": model})
        for step in make_plan(asked["suite"], **settings).steps:
            if items := step.items():
                whole = step.task.kind == "divergence"
                first = items[0].question if whole else step.task.cases(items, [(0, 0)])[0].prompt
                rows.append([step.task.name, len(items), first if isinstance(first, str) else first[-1]["content"]])
        base, *others = (one.name if isinstance(one, Backend) else one for one in [asked["base"], *asked["candidate"]])
        opening = prose(f"{base} is compared with {' and '.join(others)}.")
        return opening + table(["task", "items", "first prompt, before any chat template"], rows, longest=240)


async def search(function: Callable[..., "Run"], form: Form) -> "Run | None":
    """Run `locate` or `scan` on the form's base and first candidate, as `form.results.run` does.

    Args:
        function: `tk.diff.locate` or `tk.diff.scan`.
        form: The result of `audit_form`.

    Returns:
        The result. For models that it cannot compare, such as served ones, it says why and gives None.

    Example:
        >>> location = await tk.widgets.diff.search(tk.diff.locate, form)
    """
    models = form["audit"]
    try:
        return await form.results.run(function, models["base"], models["candidate"][0], **form[function.__name__])
    except NotComparableError as error:
        display(View(notice(f"Not run: {error}."), f"Not run: {error}."))
        return None


def causes(audit: "Audit", location: "Location | None") -> dict[str, "Figure"]:
    """Show which weights moved in each candidate, beside which parts cause the change.

    Args:
        audit: The result of `run_audit`.
        location: The result of `locate`, if there is one.

    Returns:
        The figures by name, for `form.results.export`, less the location's own.

    Example:
        >>> figures = tk.widgets.diff.causes(audit, location)
    """
    from toolkit.diff.views import beside

    first, *others = (
        (f"weights {place}", audit.plot_weights(label)) for place, label in enumerate(audit.candidates, 1)
    )
    located = [("causes", location.plot()), ("causes together", location.plot_curve())] if location else []
    display(beside(figures := dict([first, *located, *others])))
    return {name: figure for name, figure in figures.items() if name != "causes"}


def report(audit: "Audit", results: Results, location: "Location | None" = None, scan: "Scan | None" = None) -> View:
    """Write an audit's report beside its other files, and link to it.

    Args:
        audit: The result of `run_audit`.
        results: A form's `.results`.
        location, scan: The results of `locate` and `scan`, to add to it.

    Returns:
        The link.

    Example:
        >>> tk.widgets.diff.report(audit, form.results)
    """
    from toolkit.diff import write_reports

    _, page = write_reports(audit, results.keep(audit).with_suffix(""), location=location, scan=scan)
    return View(f"<p>{link(page)} has the whole audit on one page, to send on.</p>", str(page))
