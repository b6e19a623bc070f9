"""Auditing user labels against the depth images."""

from labeltool.auditing.run import audit

__all__ = ["audit"]
