"""Access to the messages and image streams of a ROS 1 bag, a ROS 2 bag or an MCAP file."""

import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labeltool_datasets.errors import import_optional_dependency
from labeltool_datasets.limits import MAX_CHUNK_BYTES
from labeltool_datasets.readers import ros_images
from labeltool_datasets.readers.seekable_reader import SeekableReader
from labeltool_datasets.stream import ImageArray, Stream

IMAGE_TYPE = "sensor_msgs/msg/Image"
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class Message:
    """A message as stored. `log_time` is in nanoseconds on the recorder's clock."""

    topic: str
    type_name: str
    log_time: int
    data: bytes
    is_ros1: bool

    @property
    def trailer(self) -> bytes:
        """The bytes that the RealSense and Orbbec SDKs append to a ROS 1 Image."""
        return self.data[self._find_standard_size() :]

    def deserialize(self) -> Any:
        """Return the fields of the standard message type `type_name`."""
        return _get_deserializer(self.is_ros1)(self.data[: self._find_standard_size()], self.type_name)

    def _find_standard_size(self) -> int:
        if not self.is_ros1 or self.type_name != IMAGE_TYPE:
            return len(self.data)
        offset = 0
        for fixed_size in (12, 8, 5):  # the fields before frame_id, encoding and data
            offset = skip_array(self.data, offset + fixed_size)
        return offset


def skip_array(data: bytes, offset: int) -> int:
    """Return the offset after the ROS 1 string or byte array that starts at `offset` in `data`."""
    return offset + 4 + int(struct.unpack_from("<I", data, offset)[0])


class Bag:
    """An open bag. `type_by_topic` has the message type of each topic."""

    def __init__(self, path: Path, reader: Any, is_ros1: bool) -> None:
        self.path, self.is_ros1, self._reader = path, is_ros1, reader
        self.type_by_topic: dict[str, str] = {
            connection.topic: connection.msgtype for connection in reader.connections
        }

    def iterate_messages(self, topics: Collection[str], start: int | None = None) -> Iterator[Message]:
        """Yield the messages on `topics` in order, from the log time `start`."""
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        for connection, log_time, raw in (
            self._reader.messages(connections, start=start) if connections else ()
        ):
            data = bytes(raw) if self.is_ros1 else _decompress(bytes(raw))
            yield Message(connection.topic, connection.msgtype, log_time, data, self.is_ros1)

    def read_first_message(self, topic: str) -> Any:
        """Return the fields of the first message on `topic`, or None."""
        return next((message.deserialize() for message in self.iterate_messages({topic})), None)

    def find_images(self) -> dict[str, Any]:
        """Return the first message of each image topic that has one, by topic."""
        return {
            topic: message
            for topic, type_name in sorted(self.type_by_topic.items())
            if type_name in (IMAGE_TYPE, "sensor_msgs/msg/CompressedImage")
            and (message := self.read_first_message(topic))
        }

    def index_images(self, topics: Collection[str]) -> dict[str, "ImageIndex"]:
        """Return the index of each of `topics`, after one pass over their messages."""
        rows: dict[str, list[tuple[int, int, bytes]]] = {topic: [] for topic in topics}
        for message in self.iterate_messages(topics):
            stamp = message.deserialize().header.stamp
            rows[message.topic].append((message.log_time, stamp.sec * 10**9 + stamp.nanosec, message.trailer))
        indices = {}
        for topic, topic_rows in rows.items():
            log_times, stamps, trailers = zip(*topic_rows, strict=True)
            times = np.array(stamps if any(stamps) else log_times) / 1e9
            reader = SeekableReader(
                partial(open_bag, self.path), partial(_iterate_images, topic, np.array(log_times))
            )
            read: Callable[[int], ImageArray] = partial(_read_image, reader)
            stream = Stream(self.path.stem, self.path, range(len(times)), read, times, topic=topic)
            indices[topic] = ImageIndex(stream, np.array(log_times), trailers)
        return indices


@dataclass(frozen=True)
class ImageIndex:
    """A topic's `stream`, timed by the header stamps, with each image's log time and `Message.trailer`."""

    stream: Stream
    log_times: NDArray[np.int64]
    trailers: tuple[bytes, ...]


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    is_ros1 = path.suffix.lower() == ".bag" and path.is_file()
    module = import_optional_dependency("rosbags.rosbag1" if is_ros1 else "rosbags.rosbag2", "bags")
    with module.Reader(_LowercaseSuffixPath(path)) as reader:
        yield Bag(path, reader, is_ros1)


class _LowercaseSuffixPath(type(Path())):  # type: ignore[misc]
    """A path with a lowercase `suffix`. rosbags selects its reader by suffix, and is case-sensitive."""

    @property
    def suffix(self) -> str:
        return str(super().suffix).lower()


@cache
def _get_deserializer(is_ros1: bool) -> Any:
    """Return the deserializer of standard messages.

    The standard message types are stable. rosbags would compile a bag's own definitions and run them as code.
    """
    types = import_optional_dependency("rosbags.typesys", "bags")
    if is_ros1:
        store = types.get_typestore(types.Stores.ROS1_NOETIC)
        for name in TF_TYPES:  # rosbags lacks these for ROS 1.
            store.register(types.get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
        return store.deserialize_ros1
    return types.get_typestore(types.Stores.LATEST).deserialize_cdr


def _decompress(data: bytes) -> bytes:
    """Return the CDR message in `data`. RealSense SDK 2.58 stores zstd frames without declaring them."""
    if not data.startswith(_ZSTD_MAGIC):
        return data
    from compression.zstd import ZstdDecompressor

    return ZstdDecompressor().decompress(data, MAX_CHUNK_BYTES)


def _iterate_images(topic: str, log_times: Any, bag: Bag, item: int) -> Iterator[tuple[int, Message]]:
    """Seek to image `item` of `topic`, and yield each following message with its index."""
    first_index = int(np.searchsorted(log_times, log_times[item]))
    return enumerate(bag.iterate_messages({topic}, int(log_times[item])), first_index)


def _read_image(reader: SeekableReader[Message], item: int) -> ImageArray:
    return ros_images.decode_message(reader(item).deserialize())
