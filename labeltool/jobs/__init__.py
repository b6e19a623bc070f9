"""Work in child processes: `ProcessExecutor` runs any call, and `Worker` queues the editor's jobs on it."""
