"""An audit as two files: `report.json`, with modeldiffr's keys, and a `report.html` that needs no other file."""

import json
from pathlib import Path

from toolkit.core.errors import InputError
from toolkit.core.files import PathLike, write_atomically
from toolkit.diff.location import Location
from toolkit.diff.result import Audit
from toolkit.diff.suspects import Scan
from toolkit.diff.views import beside, picture, templates


def write_reports(
    audit: Audit | Location | Scan, out_dir: PathLike, *, location: Location | None = None, scan: Scan | None = None
) -> tuple[Path, Path]:
    """Write an audit as `report.json`, which has modeldiffr's keys and which `tk.open_run` reads, and `report.html`.

    Args:
        audit: The result of `run_audit`. That of `locate` or `scan` alone is written as `locate.*` or `scan.*`.
        out_dir: The folder. It is made if need be.
        location, scan: Results of `locate` and `scan` to add to the page, and to save as `locate.json` and `scan.json`.

    Returns:
        The two paths.

    Example:
        >>> tk.diff.write_reports(audit, "report")
    """
    from toolkit.compat.modeldiffr import report_keys
    from toolkit.paper.tables import html

    location = audit if isinstance(audit, Location) else location
    scan = audit if isinstance(audit, Scan) else scan
    searches = {name: run for name, run in [("locate", location), ("scan", scan)] if run}
    if not (isinstance(audit, Audit) or audit in searches.values()):
        raise InputError(f"write_reports takes the result of run_audit, locate or scan, not {type(audit).__name__}")
    saved = {run: run.save(Path(out_dir, f"{name}.json")) for name, run in searches.items()}
    written = (
        audit.write(Path(out_dir, "report.json"), report_keys(audit)) if isinstance(audit, Audit) else saved[audit]
    )
    page = templates().get_template("report.html")
    text = page.render(
        lead=audit,
        audit=isinstance(audit, Audit) and audit,
        location=location,
        scan=scan,
        picture=picture,
        beside=beside,
        html=html,
        provenance=json.dumps(audit.provenance, indent=2, ensure_ascii=False),
    )
    return written, write_atomically(written.with_suffix(".html"), text)
