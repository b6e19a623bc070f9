import sys

import numpy as np
import psutil
import pytest

from labeltool.store.memmap import map_array, release_pages

VALUE_COUNT = 1 << 16


@pytest.fixture
def array_path(tmp_path):
    path = tmp_path / "array.npy"
    np.save(path, np.ones(VALUE_COUNT))
    return path


def get_resident_bytes(path):
    return sum(mapping.rss for mapping in psutil.Process().memory_maps() if mapping.path == str(path))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_release_pages_read_only_mapping_frees_resident_memory(array_path):
    array = map_array(array_path)
    assert array.sum() == VALUE_COUNT
    assert get_resident_bytes(array_path) >= array.nbytes
    release_pages(array[1:])
    assert get_resident_bytes(array_path) == 0
    assert array.sum() == VALUE_COUNT


def test_release_pages_copy_on_write_mapping_keeps_private_changes(array_path):
    array = map_array(array_path, copy_on_write=True)
    array[0] = 7
    release_pages(array)
    assert array[0] == 7
    assert np.load(array_path)[0] == 1
