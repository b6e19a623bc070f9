"""The napari plugin. It displays `labeltool.editor` and forwards mouse and key events to it."""

PROJECT_KEY = "labeltool_project"
"""The key of the project's path in a layer's metadata."""
