"""The folders are the layers, and imports run down them. Those inside functions count too."""

import ast

from tests.conftest import ROOT

PACKAGE = ROOT / "sanlite"


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}: write the import in full"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_few_modules_lie_outside_the_folders():
    assert len([path for path in PACKAGE.glob("*.py") if not path.stem.startswith("__")]) <= 12


def test_no_test_imports_the_benchmarks():
    for path in (ROOT / "tests").rglob("*.py"):
        assert not any(name.startswith("benchmarks") for name in imported_names(path)), path
