"""Conversion of a project or a saved model from format version 1, in place or as a temporary view."""

from labeltool.store.migration.in_place import migrate_if_writable
from labeltool.store.migration.labels import copy_database
from labeltool.store.migration.views import create_database_view, create_entry_store_view

__all__ = ["copy_database", "create_database_view", "create_entry_store_view", "migrate_if_writable"]
