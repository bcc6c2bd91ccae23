import os
from weakref import WeakValueDictionary

import pytest
from hypothesis import settings

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # or datasets reports every load, even of a local file
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """No test sees the user's cache or keys, or another test's cache or loaded weights."""
    monkeypatch.setattr("toolkit.backends.local.weights._in_use", WeakValueDictionary())
    monkeypatch.setenv("EVALBOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("EVALBOOK_API_KEY", raising=False)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left with one of them at the end."""
    items.sort(key=lambda item: not item.path.name.endswith(("test_notebooks.py", "_in_lab.py")))
