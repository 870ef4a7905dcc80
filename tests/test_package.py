"""The package as users get it."""

import ast
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["ops", "memory", "graph", "models", "data", "training", "plots"]

CORE_ONLY = """
import sys
for name in ("matplotlib", "pandas", "scipy", "tqdm", "pooch", "numba", "triton", "tabulate"):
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


def test_imports_point_one_way():
    for rank, layer in enumerate(LAYERS):
        for path in (ROOT / "memmods" / layer).rglob("*.py"):
            nodes = ast.walk(ast.parse(path.read_text()))
            imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
            used = set(re.findall(r"memmods\.(\w+)", " ".join(imports)))
            assert used <= set(LAYERS[: rank + 1]), path
