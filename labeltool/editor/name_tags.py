"""The tags that name the hands in each tile, if a recording has several tracks."""

from typing import NamedTuple

import numpy as np

from labeltool.editor.navigation import Navigator, OtherHand
from labeltool.editor.tiles import Box, Tile

TAG_HEIGHT = 20
_CHARACTER_WIDTH, _PADDING = 8, 16
_GAP_PIXELS = 4


class NameTag(NamedTuple):
    track_id: int
    text: str
    box: Box


def layout_name_tags(navigator: Navigator, tile: Tile) -> list[NameTag]:
    """Return the tags in `tile`: the active track's in the top right corner, then the other hands'.

    The tag of a hand outside the tile is at the nearest border, with an arrow.
    """
    if not navigator.other_hands:
        return []
    name = navigator.track_name
    corner = np.array([tile.box.bottom_right[0], tile.box.top])
    tags = [NameTag(navigator.track_id, name, _fit_box(tile.box, name, corner))]
    # The first row is for the caption and the active track.
    row_height = TAG_HEIGHT + _GAP_PIXELS
    area = tile.box._replace(top=tile.box.top + row_height, height=tile.box.height - row_height)
    if area.height >= TAG_HEIGHT:
        # The pose changes in a drag, but the tags are drawn only once per frame.
        active_joints = tile.project(navigator.frame_state.opened_joints)
        tags += filter(
            None, (_layout_other_tag(hand, tile, area, active_joints) for hand in navigator.other_hands)
        )
    return tags


def _layout_other_tag(hand: OtherHand, tile: Tile, area: Box, active_joints: np.ndarray) -> NameTag | None:
    """Return the tag of `hand`, on the side of it that hides the fewest of `active_joints`, (J, 2) pixels."""
    if hand.center is None or not np.isfinite(center := tile.project(hand.center)).all():
        return None
    joints = tile.project(hand.joints)
    visible_joints = joints[tile.box.contains(joints)]
    if len(visible_joints):
        x, ys = visible_joints[:, 0].mean(), visible_joints[:, 1]
        above, below = np.array([[x, ys.min() - TAG_HEIGHT], [x, ys.max() + TAG_HEIGHT]])
        boxes = _fit_box(area, hand.name, above), _fit_box(area, hand.name, below)
        return NameTag(hand.track_id, hand.name, min(boxes, key=lambda box: _count_near(box, active_joints)))
    text = hand.name
    if not tile.box.contains(center):
        x, y = (center - tile.box.center) / tile.box[2:]
        text += " " + ("←→"[int(x > 0)] if abs(x) > abs(y) else "↑↓"[int(y > 0)])
    return NameTag(hand.track_id, text, _fit_box(area, text, center))


def _count_near(box: Box, points: np.ndarray) -> int:
    """Return how many of the canvas `points` (N, 2) are within TAG_HEIGHT of `box`."""
    return int((np.abs(points - box.center) < np.divide(box[2:], 2) + TAG_HEIGHT).all(axis=1).sum())


def _fit_box(area: Box, text: str, center: np.ndarray) -> Box:
    """Return the box for `text` that lies in `area` and is nearest to the canvas point `center` (2,)."""
    size = np.minimum([len(text) * _CHARACTER_WIDTH + _PADDING, TAG_HEIGHT], area[2:])
    top_left = np.clip(center - size / 2, area.top_left, area.bottom_right + 1 - size)
    return Box(*top_left.astype(int).tolist(), *size.tolist())
