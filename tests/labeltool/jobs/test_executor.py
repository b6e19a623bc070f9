"""Tests of `ProcessExecutor` with real child processes."""

import os
import subprocess
import sys
import time

import pytest

from labeltool.jobs.executor import ProcessExecutor
from labeltool.jobs.messages import ProcessCrashedError
from labeltool.jobs.server import get_exhausted_memory_kind
from labeltool_datasets.errors import InputError
from labeltool_model.parallel import map_ordered

TIMEOUT_SECONDS = 60


def test_executor_context_exit_finishes_the_calls_and_ends_the_process():
    with ProcessExecutor() as executor:
        assert list(map_ordered(executor, abs, range(0, -5, -1), 2)) == [0, 1, 2, 3, 4]
        pid_future = executor.submit(os.getpid)
    assert pid_future.result(0) == executor.process.pid != os.getpid()
    assert executor.process.returncode == 0


def test_executor_os_error_raises_input_error_and_keeps_the_process(tmp_path):
    with ProcessExecutor() as executor:
        with pytest.raises(InputError, match="missing"):
            executor.submit(os.stat, tmp_path / "missing").result(TIMEOUT_SECONDS)
        assert executor.submit(int, "11", base=2).result(TIMEOUT_SECONDS) == 3


def test_executor_process_exit_fails_the_pending_and_later_futures():
    with ProcessExecutor() as executor:
        futures = [executor.submit(os._exit, 3), executor.submit(os.getpid)]
        executor.process.wait(TIMEOUT_SECONDS)
        for future in (*futures, executor.submit(os.getpid)):
            with pytest.raises(ProcessCrashedError, match="exited with code 3"):
                future.result(TIMEOUT_SECONDS)


def test_executor_memory_error_keeps_the_memory_kind():
    with ProcessExecutor() as executor:
        error = executor.submit(bytearray, 1 << 60).exception(TIMEOUT_SECONDS)
    assert get_exhausted_memory_kind(error) == "main"


def test_executor_shutdown_with_cancel_futures_kills_the_running_call():
    executor = ProcessExecutor()
    future = executor.submit(time.sleep, 600)
    executor.shutdown(cancel_futures=True)
    assert isinstance(future.exception(TIMEOUT_SECONDS), ProcessCrashedError)


def test_executor_script_without_main_guard_is_not_imported_by_the_child(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import wave\n"
        "from labeltool.jobs.executor import ProcessExecutor\n"
        "with ProcessExecutor() as executor:\n"
        "    print(executor.submit(eval, \"'wave' in __import__('sys').modules\").result())\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True, timeout=TIMEOUT_SECONDS) == "False\n"
