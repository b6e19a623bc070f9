"""An editable install hides mistakes in setup.cfg that a wheel would have."""

import ast
import re
import subprocess
import sys
from configparser import ConfigParser
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from setuptools import Distribution

ROOT = Path(__file__).parents[2]
CONFIG = ConfigParser()
CONFIG.read(ROOT / "setup.cfg", encoding="utf-8")
PACKAGE_DIRECTORIES = dict(re.findall(r"(\w+) = (\w+)", CONFIG["options"]["package_dir"]))


def list_source_files():
    return [
        (package, file)
        for package, directory in PACKAGE_DIRECTORIES.items()
        for file in (ROOT / directory).rglob("*.py")
    ]


def test_setuptools_discovery_finds_every_package(monkeypatch):
    monkeypatch.chdir(ROOT)
    distribution = Distribution()
    distribution.parse_config_files()
    distribution.set_defaults()
    expected = {
        ".".join([package, *file.parent.relative_to(ROOT).parts[1:]]) for package, file in list_source_files()
    }
    assert expected <= set(distribution.packages)
    assert {package.partition(".")[0] for package in distribution.packages} == set(PACKAGE_DIRECTORIES)


def test_package_data_patterns_match_every_data_file():
    data = CONFIG["options.package_data"]
    for package, name in PACKAGE_DIRECTORIES.items():
        directory = ROOT / name
        patterns = f"{data['*']} {data.get(package, '')}".split()
        shipped = {file for pattern in patterns for file in directory.glob(pattern)}
        present = {
            f
            for f in directory.rglob("[!.]*")
            if f.is_file() and f.suffix != ".py" and "__pycache__" not in f.parts
        }
        assert present == shipped >= {directory / "py.typed"}


def test_requirements_declare_every_imported_library():
    lines = "\n".join([CONFIG["options"]["install_requires"], *CONFIG["options.extras_require"].values()])
    declared = {canonicalize_name(Requirement(line).name) for line in lines.splitlines() if line}
    imported = set()
    for _, file in list_source_files():
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    distributions_by_module = packages_distributions()
    third_party = imported - set(PACKAGE_DIRECTORIES) - sys.stdlib_module_names
    assert {
        name
        for name in third_party
        if not declared & set(map(canonicalize_name, distributions_by_module.get(name, [name])))
    } == set()


def test_napari_manifest_is_valid_and_commands_import():
    command = [Path(sys.executable).with_name("npe2"), "validate", "napari-labeltool", "--imports"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert result.returncode == 0 and "'labeltool' valid!" in result.stdout, result.stdout + result.stderr


def test_kernel_without_cache_directory_runs():
    from labeltool_model.jit import kernel

    # Without a source file numba has no cache location, as when no directory is writable.
    assert kernel(eval("lambda x: x + 1"))(1) == 2
