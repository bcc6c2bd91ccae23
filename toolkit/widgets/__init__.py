"""Forms, a Stop button and a row browser for the notebooks. Knows nothing of how anything is computed."""

from toolkit.widgets import decisions, diff, judge, study, tail
from toolkit.widgets.browser import browse
from toolkit.widgets.evaluation import eval_form
from toolkit.widgets.running import run

__all__ = ["browse", "decisions", "diff", "eval_form", "judge", "run", "study", "tail"]
