"""Only the pipeline decides when an artifact is written."""

import ast
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[3]
WRITER_PATHS = (
    "labeltool/engine/pipeline/",
    "labeltool/artifacts/model_registry.py",
    "labeltool/artifacts/inheritance.py",
    "labeltool/store/",
)
READ_ONLY_ATTRIBUTES = {"read", "get_version", "list_names", "list_series_indices", "directory"}


def is_store_expression(node):
    match node:
        case ast.Attribute(value=ast.Name(id="labeltool")):  # `labeltool.models` is a function.
            return False
        case ast.Attribute(attr="derived" | "models") | ast.Call(func=ast.Attribute(attr="get_store")):
            return True
    return False


def find_write_access_lines(source):
    """Return the lines that use an entry store other than to read it. An alias counts, as it may write."""
    tree, read_only_nodes = ast.parse(source), set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) if name in READ_ONLY_ATTRIBUTES:
                read_only_nodes.add(node.value)
            case ast.FunctionDef(name="get_store"):  # Its callers are checked instead.
                read_only_nodes.update(ast.walk(node))
    return [
        node.lineno for node in ast.walk(tree) if is_store_expression(node) and node not in read_only_nodes
    ]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("project.derived.write(name, {})", [1]),
        ("self.project.models.remove(name)", [1]),
        ("kind.get_store(project).build(name)", [1]),
        ("store = project.derived", [1]),
        ("project.models.read(name); labeltool.models(project)", []),
    ],
)
def test_find_write_access_lines_ignores_only_reads(source, expected):
    assert find_write_access_lines(source) == expected


def test_only_writer_modules_write_to_entry_stores():
    lines_by_path = {
        path.relative_to(REPOSITORY).as_posix(): lines
        for package in ("labeltool", "plugins")
        for path in (REPOSITORY / package).rglob("*.py")
        if (lines := find_write_access_lines(path.read_text(encoding="utf-8")))
    }
    assert "labeltool/engine/pipeline/context.py" in lines_by_path
    assert {path: lines for path, lines in lines_by_path.items() if not path.startswith(WRITER_PATHS)} == {}
