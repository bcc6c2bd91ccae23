import ast
import re
import subprocess
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter

import yaml

from tests.shared import ROOT

PIP_NAMES = {"pytorch": "torch", "matplotlib-base": "matplotlib", "python-xxhash": "xxhash"}
CONDA_ONLY = {"python=3.12", "pip", "llama.cpp", "-e ."}
NAMED_TUPLE = {"_asdict", "_fields", "_make", "_replace"}  # public, in spite of the underscore


def test_environment_yml_and_pyproject_name_the_same_packages_and_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = {
        re.sub(r"^[\w-]+", lambda name: PIP_NAMES.get(name[0], name[0]), entry) for entry in [*conda, *pip["pip"]]
    }
    assert listed - CONDA_ONLY == {*project["dependencies"], *project["optional-dependencies"]["dev"]} - {"ipykernel"}


def test_importing_the_toolkit_and_its_command_line_loads_nothing_heavy():
    code = """import sys, toolkit, toolkit.cli
try: toolkit.cli.main(["--help"])
except SystemExit: print({"torch", "pandas", "datasets", "matplotlib"} & set(sys.modules))
[getattr(toolkit, name) for name in toolkit.__all__], toolkit.load("demo"), toolkit.grade("1", "1")
print({"torch", "transformers", "datasets"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-2:] == ["set()", "set()"]


def parsed(sources):
    """Each module's tree, by its dotted name. A package's own file is `package.__init__`."""
    return {path.removesuffix(".py").replace("/", "."): ast.parse(text) for path, text in sources.items()}


def toolkit():
    return parsed({path.relative_to(ROOT).as_posix(): path.read_text() for path in ROOT.glob("toolkit/**/*.py")})


def imports(module, tree):
    """(origin, name, the name it takes here) for every import, wherever it stands. `import a.b` has no name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = module.split(".")[: -node.level] if node.level else []
            origin = ".".join(filter(None, [*above, node.module]))
            yield from ((origin, alias.name, alias.asname or alias.name) for alias in node.names)


def import_circle(trees):
    """One circle, if there is any. A name that a package re-exports counts as imported from where it is defined."""

    def home(origin, name):
        package = f"{origin}.__init__"
        if name and (inner := home(f"{origin}.{name}", None)):
            return inner
        if package not in trees:
            return origin if origin in trees else None
        passed_on = (home(*source) for *source, here in imports(package, trees[package]) if name and here == name)
        return next(passed_on, package)

    def needs(module, tree):
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        own = (source for *source, here in imports(module, tree) if here in used or not module.endswith("__init__"))
        return {home(*source) for source in own} - {None, module}

    try:
        TopologicalSorter({module: needs(module, tree) for module, tree in trees.items()}).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def private_reaches(trees):
    """Where a module imports another's private name, or uses one on an object other than its own."""

    def private(name):
        return isinstance(name, str) and name.startswith("_") and name != "_" and not name.endswith("__")

    def is_own(node):
        return ast.unparse(node) in ("self", "cls", "super()")

    def definitions(tree):
        for node in ast.walk(tree):
            match node:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    yield name
                case ast.Name(id=name, ctx=ast.Store()):
                    yield name
                case ast.Attribute(value=owner, attr=name, ctx=ast.Store()) if is_own(owner):
                    yield name

    def uses(tree):
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(value=owner, attr=name):
                    yield owner, name
                case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [owner, ast.Constant(name), *_]):
                    yield owner, name

    defined = {module: set(filter(private, definitions(tree))) for module, tree in trees.items()}
    anywhere, found = set().union(*defined.values()), set()
    for module, tree in trees.items():
        ours = (name for origin, name, _ in imports(module, tree) if origin.partition(".")[0] == "toolkit")
        foreign = anywhere - defined[module] - NAMED_TUPLE
        reached = (name for owner, name in uses(tree) if name in foreign and not is_own(owner))
        found |= {f"{module}: {name}" for name in [*filter(private, ours), *reached]}
    return sorted(found)


def test_no_modules_import_each_other_in_a_circle():
    assert import_circle(toolkit()) == []


def test_no_module_reaches_into_anothers_private_names():
    assert private_reaches(toolkit()) == []


def test_a_circle_is_found_behind_a_lazy_import_and_a_re_export():
    sources = {
        "toolkit/p/__init__.py": "from toolkit.p.a import A\nfrom toolkit.p.b import B",
        "toolkit/p/a.py": "from toolkit.p import b\nclass A: ...",
        "toolkit/p/b.py": "class B: ...",
    }
    assert import_circle(parsed(sources)) == []
    for back in [
        "def f():\n    from toolkit.p import A",
        "if TYPE_CHECKING:\n    from .a import A",
        "import toolkit.p.a",
    ]:
        assert set(import_circle(parsed(sources | {"toolkit/p/b.py": back}))) == {"toolkit.p.a", "toolkit.p.b"}


def test_a_reach_is_found_by_import_attribute_or_getattr():
    def reaches(text):
        return private_reaches(parsed({"toolkit/a.py": "def _x(): ...", "toolkit/b.py": text}))

    for text in ["from toolkit.a import _x", "run._x", "run._x = 1", "getattr(run, '_x')"]:
        assert reaches(text) == ["toolkit.b: _x"]
    for text in ["self._x", "super()._x", "def _x(): other._x", "model._of_a_library"]:
        assert reaches(text) == []
