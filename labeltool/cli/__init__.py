"""The `labeltool` command.

Each module registers a group of commands on `app`, as thin wrappers of the Python API. Heavy imports are
deferred, so that `--help` starts quickly.
"""

import errno
import sys
from importlib import import_module

from labeltool.cli.common import app
from labeltool_datasets.errors import InputError

# In the order in which --help lists them.
_COMMAND_MODULES = [
    "demo",
    "import_export",
    "calibration",
    "editor",
    "pipeline",
    "training",
    "experiments",
    "project",
    "tracks",
    "collaboration",
]
for _module_name in _COMMAND_MODULES:
    import_module(f"{__name__}.{_module_name}")

_ADVICE_BY_ERRNO = {
    errno.ENOSPC: "Free some space and run the command again.",
    errno.EDQUOT: "Free some space and run the command again.",
    errno.EFBIG: "Use a disk that allows larger files.",
    errno.EACCES: "Check the permissions, or work in a writable directory.",
    errno.EROFS: "Work in a writable directory.",
    errno.ENOENT: "Check the path.",
}


def main() -> None:
    try:
        app(prog_name="labeltool")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        advice = _ADVICE_BY_ERRNO.get(error.errno or 0, "Check the path and the disk.")
        sys.exit(f"Error: {prefix}{error.strerror or error}. {advice}")
    except (MemoryError, RuntimeError) as error:
        from labeltool.jobs.server import get_exhausted_memory_kind

        memory_kind = get_exhausted_memory_kind(error)
        if not memory_kind:
            raise
        advice = "Set LABELTOOL_DEVICE=cpu, or close" if memory_kind == "GPU" else "Close"
        sys.exit(
            f"Error: the computer ran out of {memory_kind} memory. {advice} other programs and try again."
        )
