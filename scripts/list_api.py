"""A MkDocs hook that lists every name of the `labeltool` package on the API page."""

import labeltool

MARKER = "<!-- every name in labeltool.__all__ -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    """Return `markdown` with MARKER replaced by a mkdocstrings directive for each public name."""
    if MARKER not in markdown:
        return markdown
    members = (getattr(labeltool, name) for name in sorted(labeltool.__all__, key=str.swapcase))
    directives = [f"::: {member.__module__}.{member.__name__}" for member in members]
    return markdown.replace(MARKER, "\n".join(directives))
