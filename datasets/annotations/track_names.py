"""The spellings of track names in label files."""

import re
import unicodedata

_TRACK_NAME = re.compile(r"(?:hand[-_ ]?)?(l|r|left|right)(?:[-_ ]?hand)?(?:[-_ ]?(\d{1,2}))?")


def normalize_track_name(name: str) -> str:
    """Return "left", "right-2" and so on for `name` in spellings such as "Left hand"; else `name` itself."""
    if not (match := _TRACK_NAME.fullmatch(unicodedata.normalize("NFKC", name).strip(" .").casefold())):
        return name
    stem, number = "left" if match[1][0] == "l" else "right", int(match[2] or 1)
    return stem if number == 1 else f"{stem}-{number}"


def has_handedness(name: str | None) -> bool:
    """Return whether the normalized track `name` states a handedness."""
    return bool(name and _TRACK_NAME.fullmatch(name))
