import pytest

from tests import lab
from toolkit.widgets import typed


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Someone is at a notebook of this project."""
    for name in ("notebooks", "data"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.setenv("JPY_SESSION_NAME", "01.ipynb")
    monkeypatch.setattr(typed, "attended", lambda: True)
    return tmp_path


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with lab.started(folder, EVALBOOK_CACHE=str(folder / ".cache"), EVALBOOK_API_KEY="", OPENAI_API_KEY="") as one:
        yield one


@pytest.fixture
def home(jupyter, request):
    (folder := jupyter.folder / request.node.name[:24]).mkdir()
    (folder / "data").mkdir()
    return folder
