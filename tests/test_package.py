"""The package's shape: which way imports point, what is public, and what the docs quote."""

import ast
import graphlib
import importlib.util
import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import minigrad as mg
import minigrad.course
import minigrad.viz

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "minigrad"
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
FLOORS = [  # from the bottom up. A part imports from the floors below it, and from no other part.
    "errors",
    "backends",
    "core planners",
    "ops memory",
    "nn remat",
    "optim",
    "toolbox storage utils amp autograd distributed",
    "models viz pytorch",
    "__init__",
    "course",
]
FLOOR_OF = {part: number for number, parts in enumerate(FLOORS) for part in parts.split()}
DRAWING = "plot", "view"  # the methods that may reach up to minigrad.viz


def imports(node, inside=""):
    """Each file of minigrad's that is imported below `node`, and the function that does it."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "use absolute imports"
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for name in (prefix + alias.name for alias in node.names):
            if (file := name if name in FILES else name.rpartition(".")[0]) in FILES:
                yield file, inside
    for child in ast.iter_child_nodes(node):
        yield from imports(child, node.name if isinstance(node, ast.FunctionDef) else inside)


IMPORTS = {name: set(imports(ast.parse(path.read_text("utf-8")))) for name, path in FILES.items()}


def part_of(file):
    return f"{file}.__init__".split(".")[1]


def upwards(imports_by_file):
    """The imports from one part to another that do not go down."""
    return [
        f"{file} imports {other}"
        for file, found in imports_by_file.items()
        for other, inside in found
        if part_of(other) != part_of(file)
        and FLOOR_OF[part_of(other)] >= FLOOR_OF[part_of(file)]
        and not (inside in DRAWING and part_of(other) == "viz")
    ]


def test_no_file_imports_itself_by_way_of_others():
    """Lazy imports count too, but for those by which a `.plot()` method reaches its figure."""
    graph = {
        file: {
            other for other, inside in found if not (inside and other.startswith("minigrad.viz"))
        }
        for file, found in IMPORTS.items()
        if not file.startswith(("minigrad.course", "minigrad.viz"))
    }
    assert "minigrad.core.graph" in graph["minigrad.core.tensor"]
    graphlib.TopologicalSorter(graph).prepare()
    graph["minigrad.core.graph"].add("minigrad.core.backward")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


def test_each_floor_imports_only_from_those_below():
    assert not upwards(IMPORTS)
    assert upwards({"minigrad.planners.plan": {("minigrad.core.tensor", "")}})
    assert upwards({"minigrad.memory.tape": {("minigrad.viz", "explain")}})


def test_the_pytorch_package_needs_nothing_of_our_autograd():
    files = [file for file in FILES if part_of(file) == "pytorch"]
    needed = {part_of(other) for file in files for other, _ in IMPORTS[file]}
    assert needed == {"pytorch", "planners", "memory", "backends", "errors"}


@pytest.mark.full
def test_mypy_sees_a_tensors_methods(tmp_path):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "use.py").write_text(
        "from minigrad.core.tensor import Tensor\n"
        "def f(x: Tensor) -> Tensor:\n    x.tahn()\n    return (x * x).tanh().sum(0)\n"
    )
    options = "--follow-imports=silent", "--ignore-missing-imports", "--warn-return-any"
    report, _, _ = api.run([*options, "--config-file=", str(tmp_path / "use.py")])
    assert 'no attribute "tahn"' in report and "Found 1 error" in report


def test_importing_loads_numpy_and_nothing_heavier_and_changes_nothing():
    script = """if True:
        import gc, os, sys, warnings, numpy as np, numpy.random
        def state():
            return (np.geterr(), np.get_printoptions(), dict(os.environ), list(warnings.filters),
                    sys.getrecursionlimit(), gc.get_threshold(), np.getbufsize())
        before, loaded = state(), set(sys.modules)
        import minigrad
        assert state() == before
        print(*sorted({name.split(".")[0] for name in set(sys.modules) - loaded}))
    """
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) - sys.stdlib_module_names <= {"minigrad", "numpy"}


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if isinstance(value, ModuleType):
            yield from public(value)


def test_every_public_name_has_a_docstring():
    found = dict(pair for module in (mg, mg.viz, mg.course) for pair in public(module))
    assert {"minigrad.nn.functional.relu", "minigrad.planners.auto"} <= set(found)
    documented = inspect.isclass, inspect.isfunction, inspect.ismodule
    named = {name: x for name, x in found.items() if any(test(x) for test in documented)}
    named |= {
        name: getattr(mg, name)
        for name in vars(mg)
        if hasattr(mg.Tensor, name) and name[0] != "_" and callable(getattr(mg, name))
    }
    for owner, cls in list(named.items()):
        for name in dir(cls) if inspect.isclass(cls) else ():
            member = inspect.getattr_static(cls, name)
            function = member.fget if isinstance(member, property) else member
            is_ours = inspect.isfunction(function) and function.__module__.startswith("minigrad")
            if is_ours and not name.startswith("_"):
                named[f"{owner}.{name}"] = getattr(cls, name)
    assert "minigrad.Tensor.tanh" in named and mg.tanh.__name__ == "tanh"
    assert not [name for name, x in named.items() if not inspect.getdoc(x)]
    assert not [name for name, x in named.items() if "<" in getattr(x, "__qualname__", "")]


@pytest.mark.parametrize(
    "page", ["README.md", "CONTRIBUTING.md", "book/engine.md", "book/resuming.md", "book/gpu.md"]
)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert blocks
    if importlib.util.find_spec("torch") is None:
        blocks = [block for block in blocks if "import torch" not in block]
    exec("\n".join(blocks), {"__name__": "__main__"})
