"""The package as users get it."""

import ast
import graphlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["checks", "ops", "backends", "memory", "adapter"]
LAYERS += ["data", "graph", "models", "training", "plots"]

CORE_ONLY = """
import sys
for name in "matplotlib pandas scipy pooch numba triton tabulate transformers".split():
    sys.modules[name] = None
sys.path.insert(0, sys.argv[1])
import memmods, memmods.plots
assert memmods.__file__.startswith(sys.argv[1])
train, valid, _ = memmods.data.particles()
model = memmods.MemDNRI(4)
memmods.fit(model, train[:4], valid[:2], steps=1, window=8)
memmods.save(model, "model.pt")
print(tuple(memmods.load("model.pt").forecast(valid.x[:1, :5], 2).trajectory.shape))
"""


def test_the_wheel_works_outside_the_checkout_with_no_extra(tmp_path):
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", site, ROOT], check=True)
    assert (site / "memmods" / "py.typed").exists()
    command = [sys.executable, "-c", CORE_ONLY, site]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == "(1, 2, 3, 4)"


def documented_names():
    """What the API page lists, with the exports of a module that it lists whole."""
    page = (ROOT / "docs" / "api.md").read_text()
    for kind, name, members in re.findall(r"auto(\w+):: ([\w.]+).*(?:\n +:members: (.+))?", page):
        listed = re.findall(r"\w+", members)
        inside = pkgutil.resolve_name(name).__all__ if kind == "module" else listed
        yield from [name, *(f"{name}.{member}" for member in inside)]


@pytest.mark.parametrize("name", [*documented_names()])
def test_every_name_in_the_api_page_imports_and_is_documented(name):
    assert pkgutil.resolve_name(name).__doc__


def test_every_released_name_is_still_in_the_api_page():
    released = (ROOT / "tests" / "fixtures" / "released_names.txt").read_text().split()
    assert set(released) - set(documented_names()) == set()


def imported(source):
    """The dotted name of everything that the source imports, at any depth."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would escape these tests"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layers_used(source):
    names = [[*name.split("."), "all of it"] for name in imported(source)]
    return {parts[1] for parts in names if parts[0] == "memmods"}


def sources(layer):
    folder = ROOT / "memmods" / layer
    return list(folder.rglob("*.py")) or [folder.with_suffix(".py")]


@pytest.mark.parametrize(
    "line", ["from memmods import plots", "import memmods.plots", "from memmods.plots import x"]
)
def test_every_form_of_import_is_seen(line):
    assert layers_used(f"def late():\n    {line}") == {"plots"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    for path in sources(layer):
        assert layers_used(path.read_text()) <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_no_modules_import_each_other():
    paths = [path for layer in LAYERS for path in sources(layer) if path.stem != "__init__"]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    graph = {
        name: {used.rpartition(".")[0] for used in imported(path.read_text())} & set(modules)
        for name, path in modules.items()
    }
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle


def test_only_the_backends_use_compilers_or_private_parts_of_torch():
    private = re.compile(r"\b(torch|nn|forward_ad)(\.\w+)*\._[a-zA-Z]|\btorch\.(hub|ops|lstm_cell)")
    using = {
        layer
        for layer in LAYERS
        for source in (path.read_text() for path in sources(layer))
        if private.search("\n".join([source, *imported(source)]))
        or {name.split(".")[0] for name in imported(source)} & {"numba", "llvmlite", "triton"}
    }
    assert using == {"backends"}
