from pathlib import PureWindowsPath

import pytest

from labeltool_datasets.filenames import remove_common_parts


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["D:/take/cam.mkv", "E:/take/cam.mkv"], [["D", "take", "cam.mkv"], ["E", "take", "cam.mkv"]]),
        (["//server/share/cam.mkv", "E:/cam.mkv"], [["server-share", "cam.mkv"], ["E", "cam.mkv"]]),
        (["D:/take/left/depth", "D:/take/right/depth"], [["left", "depth"], ["right", "depth"]]),
    ],
)
def test_remove_common_parts_accepts_different_drives(paths, expected):
    assert remove_common_parts(list(map(PureWindowsPath, paths))) == expected
