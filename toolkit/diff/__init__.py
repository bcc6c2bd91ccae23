"""The diff workflow: what a fine-tune, an adapter or a quantisation changed."""

from toolkit.diff.audit import run_audit
from toolkit.diff.locating import locate
from toolkit.diff.location import Location
from toolkit.diff.report import write_reports
from toolkit.diff.result import Audit
from toolkit.diff.scanning import scan
from toolkit.diff.suspects import Scan

__all__ = ["Audit", "Location", "Scan", "locate", "run_audit", "scan", "write_reports"]
