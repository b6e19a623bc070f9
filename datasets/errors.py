"""The exception for invalid user input, and helpers that raise it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from typing import Any


class InputError(Exception):
    """Invalid input. The message names the file, the cause and the fix, and is shown without a traceback."""


@contextmanager
def translate_read_errors(path: str | PathLike[str], content_name: str) -> Iterator[None]:
    """Convert any exception in the block to an InputError: `path` cannot be read as `content_name`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error
    except Exception as error:  # third-party parsers have no more specific common exception type
        if type(error) is KeyError:
            cause = f"it has no {error}"
        elif type(error) is RecursionError:
            cause = "it is nested too deeply"
        else:
            cause = " ".join(str(error)[:300].split()).rstrip(".") or type(error).__name__
        raise InputError(
            f"{path} cannot be read as {content_name}: {cause}. "
            "Check that it is the right file and is complete."
        ) from error


def import_optional_dependency(module: str, extra: str, feature_name: str = "This format") -> Any:
    """Import `module`; raise an InputError that names `feature_name` and the `extra` to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{feature_name} needs the package {module.partition('.')[0]}. "
            f'Install it with: pip install "napari-labeltool[{extra}]"'
        ) from error
