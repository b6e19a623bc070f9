"""Jobs for the worker tests. The worker process imports this module through PYTHONPATH."""

import sys
import time
from dataclasses import dataclass

from labeltool import progress
from labeltool.jobs.worker import Job


@dataclass(frozen=True)
class SleepJob(Job):
    description = "Sleeping"

    def run(self, project_path):
        with progress.show_bar("sleeping"):
            time.sleep(600)


@dataclass(frozen=True)
class NoticeJob(Job):
    description = "Posting notices"

    def run(self, project_path):
        progress.show_info("first line\nsecond line")
        print("library output")
        print("library error output", file=sys.stderr)
        progress.show_warning("a warning")
        return project_path.name
