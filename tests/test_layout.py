"""Folders import one way, for types too, and importing the package loads little."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import phasetrio

ROOT = Path(phasetrio.__file__).parent

# Each may import only those before it.
PACKAGES = """
    _exports _frames _simulation _trio_internals _system _core events timers fs _streams net
    dgram child_process node trace testing __main__
""".split()  # noqa: SIM905
CORE = ["base", "scheduling", "promises", "phases", "loop"]
TESTING = "_real_time _search _runtime _recorder _sources _explorer _public _plugin".split()  # noqa: SIM905


def name_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return parts[:-1] if parts[-1] == "__init__" else parts


MODULES = {name_of(path): path for path in ROOT.rglob("*.py")}


def nodes_of(tree, with_types):
    for node in ast.iter_child_nodes(tree):
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        if with_types or not is_for_types:
            yield node
            yield from nodes_of(node, with_types)


def imports_of(module, with_types=True):
    folder = MODULES[module].parent.relative_to(ROOT).parts
    for node in nodes_of(ast.parse(MODULES[module].read_text(encoding="utf-8")), with_types):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = folder[: len(folder) - node.level + 1]
            source += tuple(node.module.split(".")) if node.module else ()
            for alias in node.names:
                yield (*source, alias.name) if (*source, alias.name) in MODULES else source
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "phasetrio" not in ast.unparse(node), f"{module} has an absolute import"


GRAPH = {module: set(imports_of(module)) for module in MODULES}


def test_no_files_need_each_other_at_run_time():
    graph = {module: set(imports_of(module, with_types=False)) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    ("parent", "order"), [((), PACKAGES), (("_core",), CORE), (("testing",), TESTING)]
)
def test_folders_import_one_way(parent, order):
    depth = len(parent)
    inside = {module for module in MODULES if module[:depth] == parent and len(module) > depth}
    assert {module[depth] for module in inside} == set(order)
    for module in inside:
        for other in GRAPH[module] & inside:
            assert order.index(other[depth]) <= order.index(module[depth]), (module, other)


def test_only_one_folder_reaches_into_trio():
    for module, path in MODULES.items():
        if module[:1] != ("_trio_internals",):
            assert not re.search(r"\btrio\._(?!tests)", path.read_text(encoding="utf-8")), module


def test_the_search_imports_neither_trio_nor_the_loop():
    for module, others in GRAPH.items():
        if module[:2] == ("testing", "_search"):
            assert {other[0] for other in others} <= {"testing"}, module
            assert not re.search(r"(import|from) trio", MODULES[module].read_text(encoding="utf-8"))


def test_the_rest_use_only_what_the_core_exports():
    for module, others in GRAPH.items():
        if module[:1] != ("_core",):
            assert not [other for other in others if other[:1] == ("_core",) and other[1:]], module


def run_python(source):
    return subprocess.run(
        [sys.executable, "-c", source], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.split()


def test_subpackages_load_at_their_first_use():
    loaded = run_python(
        "import sys, trio\n"
        "before = set(sys.modules)\n"
        "import phasetrio\n"
        "print(*set(sys.modules) - before)"
    )
    ours = {name.split(".")[1] for name in loaded if "phasetrio." in name}
    assert ours == {"_core", "_exports", "_frames", "_simulation", "_system", "_trio_internals"}
    assert {name for name in loaded if "phasetrio" not in name} <= {"selectors"}
    assert all(hasattr(phasetrio, name) for name in phasetrio.__all__)
    assert set(phasetrio.__all__) <= set(dir(phasetrio))
    assert not hasattr(phasetrio, "nonesuch")


def test_loops_default_to_debug_in_pythons_development_mode(monkeypatch):
    script = (
        "import phasetrio as pt, trio\n"
        "def show(): print('set at' in repr(pt.set_immediate(int)))\n"
        "async def main():\n"
        "    for block in pt.open_nursery(), pt.open_scope(), pt.open_loop():\n"
        "        async with block: show()\n"
        "trio.run(main); pt.run(show); pt.run(show, debug=False)"
    )
    monkeypatch.delenv("PYTHONDEVMODE", raising=False)
    assert run_python(script) == ["False"] * 5
    monkeypatch.setenv("PYTHONDEVMODE", "1")
    assert run_python(script) == ["True"] * 4 + ["False"]


def test_only_one_package_asks_which_system_this_is():
    asking = {
        path.parent.name for path in ROOT.rglob("*.py") if b"sys.platform" in path.read_bytes()
    }
    assert asking == {"_system"}
