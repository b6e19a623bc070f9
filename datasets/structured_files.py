"""Parsing of YAML, JSON, TOML and XML files, with limits on size and nesting depth."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, parse

import numpy as np

from labeltool_datasets.camera import FloatArray
from labeltool_datasets.errors import InputError
from labeltool_datasets.limits import MAX_NESTING

MAX_BYTES, MAX_VALUES = 1_000_000, 100_000
SUFFIXES = (".toml", ".json", ".yaml", ".yml", ".xml")

# tomllib's memory use is quadratic in the dots of a key. A calibration of eight cameras has about 200 dots.
_MAX_TOML_DOTS = 4000
_NESTING_ERROR_MESSAGE = f"it is nested over {MAX_NESTING} levels deep"


def read_document(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of the file `path`. Scalars from YAML and XML are strings."""
    if path.stat().st_size > MAX_BYTES or path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is not a settings file: expected {', '.join(SUFFIXES)}, under 1 MB.")
    document = (
        _convert_xml_element(read_xml(path)) if path.suffix.lower() == ".xml" else _parse_text_file(path)
    )
    if not isinstance(document, dict):
        raise ValueError("its top level is not a mapping")
    # YAML aliases can expand a few lines to billions of values.
    values: list[tuple[Any, int]] = [(document, 0)]
    for value, level in values:
        if level > MAX_NESTING:
            raise ValueError(_NESTING_ERROR_MESSAGE)
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        values += [(item, level + 1) for item in children]
        if len(values) > MAX_VALUES:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")
    return document


def read_xml(path: Path) -> Element:
    """Return the root element of the XML file `path`, which may have any size."""
    return parse(path, XMLParser(target=_RestrictedTreeBuilder())).getroot()


def parse_float_array(value: Any, count: int | None = None) -> FloatArray:
    """Flatten `value` (a list, rows, or a matrix with `data`) to finite floats; check `count` if set."""
    if isinstance(value, dict):
        value = value["data"]
    rows = value.split() if isinstance(value, str) else value
    flat = np.array([float(item) for row in rows for item in (row if isinstance(row, list) else [row])])
    if count is not None and len(flat) != count:
        raise ValueError(f"expected {count} numbers and found {len(flat)}")
    if not np.isfinite(flat).all():
        raise ValueError(f"it has {flat[~np.isfinite(flat)][0]} where a finite number is needed")
    return flat


def _parse_text_file(path: Path) -> Any:
    """Parse `path` as TOML, JSON or YAML, according to its suffix."""
    text = path.read_text(encoding="utf-8-sig")
    match path.suffix.lower():
        case ".toml" if text.count(".") > _MAX_TOML_DOTS:
            raise ValueError(f"it holds more than {_MAX_TOML_DOTS:,} dots in numbers and nested names")
        case ".toml":
            return tomllib.loads(text)
        case ".json":
            return json.loads(text)
    import yaml

    # OpenCV's "%YAML:1.0" directive is not valid YAML.
    text = re.sub(r"(?m)^%YAML.*$", "", text)
    level = 0
    # The C loader overflows its stack on deep nesting, so check the depth on the event stream first.
    for event in yaml.parse(text, yaml.CBaseLoader):
        level += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if level > MAX_NESTING:
            raise ValueError(_NESTING_ERROR_MESSAGE)
    # A base loader constructs no objects and infers no types, so serial numbers keep their leading zeros.
    return yaml.load(text, yaml.CBaseLoader)


def _convert_xml_element(element: Element) -> Any:
    """Return `element` as nested dictionaries of strings."""
    return (
        {child.tag: _convert_xml_element(child) for child in element} if len(element) else element.text or ""
    )


class _RestrictedTreeBuilder(TreeBuilder):
    """A tree builder that rejects a DOCTYPE and nesting deeper than MAX_NESTING."""

    level = 0

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could expand to any amount of text")

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.level += 1
        if self.level > MAX_NESTING:
            raise ValueError(_NESTING_ERROR_MESSAGE)
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self.level -= 1
        return super().end(tag)
