"""Runs `labeltool` commands in forks of this process, which start quickly, and injects faults."""

import ctypes
import json
import os
import resource
import signal
import sys
import time
import traceback
from typing import NamedTuple

from labeltool import cli
from labeltool.store import backups

TIMEOUT_SECONDS = 600
_WRITE_AUDIT_EVENTS = {
    "os.chmod",
    "os.link",
    "os.mkdir",
    "os.rename",
    "os.remove",
    "os.rmdir",
    "os.utime",
    "sqlite3.connect",
}


class CommandResult(NamedTuple):
    exit_code: int
    output: str
    write_count: int = 0
    """The number of attempted file modifications."""
    cpu_seconds: float = 0.0


def start_command(directory, arguments, fault=None):
    """Start a command in `directory`; return a function that waits for its CommandResult."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            _run_in_child(directory, arguments, fault, writer)
        finally:
            os._exit(99)
    os.close(writer)

    def wait_for_result():
        with os.fdopen(reader, encoding="utf-8") as pipe:
            output, _, counts = pipe.read().partition("\0")
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert "Traceback" not in output and exit_code not in (99, -signal.SIGALRM), (arguments, output)
        return CommandResult(exit_code, output, *json.loads(counts or "[]"))

    return wait_for_result


def run_command(directory, arguments, fault=None):
    return start_command(directory, arguments, fault)()


def inject_at_step(target_step, action):
    """Return a fault that calls `action` just before the file modification with index `target_step`."""
    return lambda step: action() if step == target_step else None


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_after(seconds):
    """Return a fault that kills without cleanup after `seconds` of CPU time, which is independent of load."""
    return inject_at_step(0, lambda: signal.setitimer(signal.ITIMER_PROF, seconds))


def fill_disk():
    """Set the file size limit to 0, so that no file can grow."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def drop_capabilities():
    """Drop all capabilities, so that file permissions apply to root too."""
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0


def _run_in_child(directory, arguments, fault, writer):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(TIMEOUT_SECONDS)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    os.chdir(directory)
    sys.argv = ["labeltool", *arguments]
    sys.stdout = sys.stderr = os.fdopen(writer, "w", encoding="utf-8", buffering=1)
    backups._pending_backups.clear()
    write_count, exit_code = 0, 0

    def count_writes(event, event_arguments):
        nonlocal write_count
        if event in _WRITE_AUDIT_EVENTS or (
            event == "open" and event_arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            write_count += 1
            if fault:
                fault(write_count)

    if fault:
        fault(0)
    sys.addaudithook(count_writes)
    try:
        cli.main()
    except SystemExit as exit_request:
        exit_code = 1 if isinstance(exit_request.code, str) else exit_request.code or 0
        print(exit_request.code or "")
    except BaseException:
        traceback.print_exc()
    backups._finish_pending_backups()
    signal.setitimer(signal.ITIMER_PROF, 0)
    print("\0" + json.dumps([write_count, time.process_time()]), flush=True)
    os._exit(exit_code)
