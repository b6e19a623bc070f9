"""The signals that the components of a session emit."""

from psygnal import Signal


class SessionEvents:
    frame_changed = Signal()
    """Another frame or track is displayed, or the focus moved within the current frame."""
    pose_changed = Signal()
    """The displayed pose, the selected joint or a setting changed."""
    other_hands_changed = Signal()
    """The inactive tracks' poses or the tracks' names changed, within the same frame."""
    overview_changed = Signal()
    """The labeled, queued or flagged frames changed, or the predictions."""
    training_labels_changed = Signal()
    """The labels that the model trains on changed."""
    history_restored = Signal()
    """An undo, a redo or another process replaced the displayed label."""
    frame_finished = Signal()
    """A hand in a frame was confirmed, skipped or marked as having no hand."""
    hint_added = Signal()
    """The user stored a location hint."""
    handedness_changed = Signal()
    """A stored handedness in the current recording changed, in this process or another."""
    tracks_edited = Signal()
    """This session removed, restored or swapped tracks."""
    track_swap_requested = Signal()
    """The user asked to swap tracks, and has yet to choose the frames."""
    color_alignment_requested = Signal(int)
    """The user clicked on a color image of unknown alignment. The argument is the view index."""
    color_alignment_changed = Signal()
    """This session stored another alignment of a view's color images."""
    label_flagged = Signal(str)
    """A newly confirmed label failed the online check. The message names the frame and the reason."""
    message_posted = Signal(str)
