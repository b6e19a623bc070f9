"""Steps after an import: estimating missing extrinsics, detecting hands and checking the rig."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace

from labeltool import progress
from labeltool.artifacts.detections import load_detections
from labeltool.artifacts.reports import load_rig_report
from labeltool.calibration.calibrate import calibrate_recording
from labeltool.calibration.check import check_recording_rig
from labeltool.calibration.report import format_report
from labeltool.calibration.update import format_rig_change, update_rig
from labeltool.store import Project, Recording
from labeltool.workflows.labeling_loop import locate
from labeltool_datasets.errors import InputError
from labeltool_model.parallel import map_parallel

_SHORT_RECORDING_FRAMES = 1000
"""A recording with fewer frames spends most of its time in single-threaded steps."""
_MAX_CONCURRENT_RECORDINGS = 6
"""Each takes about 0.3 GB of memory."""

_DETECTED_ORIGIN = "detected; `labeltool set-hand` changes it"

Message = tuple[Callable[[str], None], str]


@dataclass(frozen=True)
class PostImportProcessor:
    """With `estimate_lags`, views with a time offset are resynchronized."""

    project: Project
    find_hands: bool
    estimate_lags: bool

    def process_recordings(self, recordings: Sequence[Recording]) -> None:
        """Prepare `recordings` for labeling. Rig problems are reported and do not raise."""
        short_recordings = [
            recording for recording in recordings if recording.frame_count < _SHORT_RECORDING_FRAMES
        ]
        if len(short_recordings) > 1:
            # The context holds the active Dask client, and threads do not inherit it.
            jobs = [(copy_context(), recording) for recording in short_recordings]
            with (
                progress.show_bar("Processing the recordings", len(jobs)) as advance,
                progress.redirect(_ignore_progress),
            ):
                for messages in map_parallel(
                    lambda job: job[0].run(self._process_recording, job[1]), jobs, _MAX_CONCURRENT_RECORDINGS
                ):
                    _show_messages(messages)
                    advance()
            recordings = [
                recording for recording in recordings if recording.frame_count >= _SHORT_RECORDING_FRAMES
            ]
        for recording in recordings:
            _show_messages(self._process_recording(recording))

    def _process_recording(self, recording: Recording) -> list[Message]:
        messages: list[Message] = []
        # Keep lags that were set or reverted earlier.
        estimate_lags = self.estimate_lags and not any(any(rig.lags) for rig in recording.rigs)
        if not all(camera.posed for camera in recording.cameras):
            try:
                change = calibrate_recording(
                    self.project, recording, refine=False, estimate_lags=estimate_lags
                )
                messages.append((progress.show_info, "\n".join(format_rig_change(change))))
            except InputError as error:
                messages.append((progress.show_warning, str(error)))
        self._detect_hands(recording)
        if len(recording.cameras) == 1:
            return messages + self._describe_detections(recording)
        report = load_rig_report(self.project, recording) or check_recording_rig(self.project, recording)
        lags = [camera["lag_frames"] for camera in report["cameras"]]
        if estimate_lags and not any(recording.rig.lags) and any(lags):
            change = update_rig(self.project, recording, replace(recording.rig, lags=tuple(lags)))
            messages.append((progress.show_info, "\n".join(format_rig_change(change))))
            self._detect_hands(recording)
            report = check_recording_rig(self.project, recording)
        show = progress.show_warning if report["findings"] else progress.show_info
        messages.append((show, "\n".join(format_report(report))))
        return messages + self._describe_detections(recording)

    def _describe_detections(self, recording: Recording) -> list[Message]:
        all_detections = [load_detections(self.project, track) for track in recording.tracks]
        if not (self.find_hands and any(all_detections)):
            return []
        descriptions = [
            f"a {each.handedness} hand ({'as given' if each.track.hand else _DETECTED_ORIGIN}) in "
            f"{len(each.detected_frames)} of {recording.frame_count} frames"
            for each in all_detections
            if each and len(each.detected_frames)
        ]
        if descriptions:
            return [(progress.show_info, f"{recording.name}: {', and '.join(descriptions)}.")]
        text = (
            "no hand was found, so no frame will get a pose. If a hand is in view, check the depth unit and "
            "the intrinsics and import it again, or point the hand out in the editor."
        )
        return [(progress.show_warning, f"{recording.name}: {text}")]

    def _detect_hands(self, recording: Recording) -> None:
        if self.find_hands:
            locate(self.project, recording.name)


def _show_messages(messages: Iterable[Message]) -> None:
    for show, text in messages:
        show(text)


def _ignore_progress(*_: object) -> None:
    pass
