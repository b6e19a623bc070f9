"""Decides which job each worker runs, and when."""

import time
from typing import Any

from psygnal import Signal

from labeltool.artifacts import model_registry
from labeltool.artifacts.kinds import list_tracks
from labeltool.editor.jobs import (
    AuditJob,
    CompileKernelsJob,
    DrawTestSetJob,
    EmbeddingMapJob,
    ExportJob,
    LocateJob,
    ModelStatusJob,
    PropagateJob,
    RefreshFramesJob,
    SelectFramesJob,
    TrainJob,
)
from labeltool.editor.session import Session
from labeltool.engine.invalidation import has_current_detections
from labeltool.jobs.messages import Notice
from labeltool.jobs.worker import LOW_PRIORITY, Job, Worker

TRAIN_SECONDS = 20.0
DEBOUNCE_SECONDS = 5.0
"""The delay from the first new label to training, so that one round includes several labels."""
REFRESH_SECONDS = 1.0
"""The interval between checks for changes by other processes."""
FRAME_BATCH_SIZE = 10
QUEUE_REFILL_THRESHOLD = 2


class JobScheduler:
    """Schedules jobs on three workers.

    `training_worker` runs long jobs, `interactive_worker` runs the user's requests, and `prefetch_worker` is
    reserved for short jobs, such as applying each correction to the upcoming frames.
    """

    message_posted = Signal(str)
    warning_posted = Signal(str)
    error_reported = Signal(str)
    model_status_changed = Signal()

    def __init__(self, session: Session, auto_train: bool = True) -> None:
        self.session, self.project = session, session.project
        self.auto_train = auto_train
        """Whether new labels start training."""
        self.train_seconds = TRAIN_SECONDS
        self.training_worker = Worker(self.project.path)
        self.interactive_worker = Worker(self.project.path)
        self.prefetch_worker = Worker(self.project.path, LOW_PRIORITY)
        self.untrained_since: float | None = None
        """The monotonic time of the first label change since training last started."""
        self.model_status: dict[str, Any] | None = None
        """The latest result of `ModelStatusJob`."""
        self.job_errors: dict[type[Job], str] = {}
        """The last error message of each job type, until a job of that type succeeds."""
        self._is_model_improving = self._is_audit_requested = False
        self._are_upcoming_frames_stale = self._is_model_status_stale = False
        self._last_refresh_time = time.monotonic()
        for worker in self.workers:
            worker.finished.connect(self._on_job_finished)
            worker.failed.connect(self._on_job_failed)
            worker.notice_received.connect(self._on_notice_received)
        session.events.training_labels_changed.connect(self._on_training_labels_changed)
        session.events.frame_finished.connect(self._on_frame_finished)
        session.events.hint_added.connect(self._request_detection)
        session.events.handedness_changed.connect(self._request_detection)
        session.events.color_alignment_changed.connect(self._request_detection)
        session.events.tracks_edited.connect(self._on_training_labels_changed)
        session.events.tracks_edited.connect(self._request_detection)

    @property
    def workers(self) -> tuple[Worker, ...]:
        return self.interactive_worker, self.training_worker, self.prefetch_worker

    @property
    def jobs(self) -> list[Job]:
        """The running and queued jobs of all workers."""
        return [job for worker in self.workers for job in worker.jobs]

    @property
    def active_worker(self) -> Worker | None:
        """The worker whose progress is displayed. The user's requests take precedence."""
        workers = (self._get_request_worker(), *self.workers)
        return next((worker for worker in workers if worker.running_job and not worker.is_paused), None)

    @property
    def is_paused(self) -> bool:
        return self.training_worker.is_paused

    def has_job(self, job_type: type[Job]) -> bool:
        """Return whether a job of `job_type` is running or queued on any worker."""
        return any(worker.has_job(job_type) for worker in self.workers)

    def start(self) -> None:
        """Submit the jobs that bring a newly opened project up to date."""
        project = self.project
        self.prefetch_worker.submit(CompileKernelsJob())
        trained_revision = model_registry.get_newest_metadata(project).get("labels", 0)
        if project.labels.revision > trained_revision and any(
            summary.state == "confirmed" for summary in project.labels.list_summaries()
        ):
            self._on_training_labels_changed()
        # An initial RefreshFramesJob loads the network, so that the first correction does not wait for that.
        self._mark_results_stale()
        if self.session.predictions.detections and all(
            has_current_detections(project, track) for track in list_tracks(project)
        ):
            self._on_detections_ready(are_detections_new=False)
        else:
            self.training_worker.submit(LocateJob())

    def suggest_frames(self) -> None:
        self._submit_after_detection(SelectFramesJob(max(self._get_suggestion_count(), 1)))

    def draw_test_set(self) -> None:
        self._submit_after_detection(DrawTestSetJob(FRAME_BATCH_SIZE))

    def retrain(self) -> None:
        """Train on the current labels, then update all predictions."""
        self.set_paused(False)
        if not self.training_worker.has_job(TrainJob):
            self.untrained_since, self._is_model_improving = None, False
            self.training_worker.submit(TrainJob(self.train_seconds))

    def use_model(self, version: int) -> None:
        """Make model `version` current and update all predictions. The next training continues from it."""
        model_registry.use_model(self.project, version)
        worker = self.training_worker
        if worker.has_job(TrainJob, PropagateJob) and not worker.has_job(LocateJob):
            worker.stop()
        self.untrained_since, self._is_model_improving = None, False
        self._mark_results_stale()
        worker.submit(PropagateJob())
        self.set_paused(False)

    def audit(self) -> None:
        self._is_audit_requested = True
        self._get_request_worker().submit(AuditJob())

    def export(self, output_path: str, **options: object) -> None:
        self._get_request_worker().submit(ExportJob(output_path, options))

    def set_paused(self, is_paused: bool) -> None:
        """Suspend or resume training and prediction updates. The user's requests still run."""
        if is_paused != self.is_paused:
            self.training_worker.set_paused(is_paused)

    def stop(self) -> None:
        """Cancel all jobs. Training restarts with the next label, or on request."""
        was_compiling = self.has_job(CompileKernelsJob)
        self.close()
        self.untrained_since = None
        self._is_model_improving = self._is_audit_requested = False
        self._are_upcoming_frames_stale = self._is_model_status_stale = False
        if was_compiling:
            self.session.load_fitter()

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()

    def poll(self) -> None:
        """Handle the workers' replies and submit the jobs that are due. Call it several times per second."""
        for worker in self.workers:
            worker.poll()
        self.session.background_thread.poll()
        now = time.monotonic()
        is_training_enabled = self.auto_train and not self.is_paused
        if (
            self._are_upcoming_frames_stale
            and is_training_enabled
            and not self.prefetch_worker.jobs
            and not self.has_job(LocateJob)
        ):
            self._are_upcoming_frames_stale = False
            if upcoming_frames := self.session.navigator.get_upcoming_frames(FRAME_BATCH_SIZE):
                self.prefetch_worker.submit(RefreshFramesJob(upcoming_frames))
        if now - self._last_refresh_time >= REFRESH_SECONDS:
            self._last_refresh_time = now
            previous_tracks = self.session.navigator.tracks
            self.session.refresh()
            if self._is_model_status_stale or self.session.navigator.tracks is not previous_tracks:
                self._is_model_status_stale = False
                self.prefetch_worker.submit(ModelStatusJob())
        is_training_due = self._is_model_improving or (
            self.untrained_since is not None and now - self.untrained_since >= DEBOUNCE_SECONDS
        )
        if is_training_due and is_training_enabled and not self.training_worker.jobs:
            self.retrain()

    def _get_request_worker(self) -> Worker:
        """Return the worker for user requests, which need detections and so queue behind a `LocateJob`."""
        return self.training_worker if self.training_worker.has_job(LocateJob) else self.interactive_worker

    def _submit_after_detection(self, job: Job) -> None:
        if not self.session.navigator.tracks.has_detections and not self.has_job(LocateJob):
            self.training_worker.submit(LocateJob())
        self._get_request_worker().submit(job)

    def _get_suggestion_count(self) -> int:
        """Return how many frames to request. `select` rejects a count above the number of candidates."""
        navigator = self.session.navigator
        if not navigator.tracks.has_detections or len(self.project.recordings) > 1:
            return FRAME_BATCH_SIZE
        queued_frames = {frame for _, frame in self.project.queue.get_pending_frames()}
        excluded_frames = queued_frames.union(*navigator.label_states_by_track.values())
        detected_frames = {
            frame
            for each in navigator.tracks.predictions.values()
            if each.detections
            for frame in each.detections.detected_frames[: len(excluded_frames) + FRAME_BATCH_SIZE].tolist()
        }
        return min(len(detected_frames - excluded_frames), FRAME_BATCH_SIZE)

    def _request_detection(self) -> None:
        self._get_request_worker().submit(LocateJob())

    def _refill_queue(self, threshold: int) -> None:
        """Request suggestions if at most `threshold` frames are pending."""
        if len(self.session.navigator.pending_frames) > threshold or self.has_job(SelectFramesJob):
            return
        if frame_count := self._get_suggestion_count():
            self._get_request_worker().submit(SelectFramesJob(frame_count))

    def _mark_results_stale(self) -> None:
        self._are_upcoming_frames_stale = self._is_model_status_stale = True

    def _on_frame_finished(self) -> None:
        self._is_model_status_stale = True
        self._refill_queue(QUEUE_REFILL_THRESHOLD)

    def _on_training_labels_changed(self) -> None:
        self.untrained_since = self.untrained_since or time.monotonic()
        self._mark_results_stale()

    def _on_detections_ready(self, are_detections_new: bool) -> None:
        self._refill_queue(0)
        self.interactive_worker.submit(EmbeddingMapJob())
        model_version = model_registry.get_model_version(self.project)
        are_poses_current = all(
            each.poses and each.poses.is_fitted and each.poses.model_version == model_version
            for each in self.session.navigator.tracks.predictions.values()
        )
        is_update_scheduled = self.untrained_since or self.training_worker.has_job(TrainJob, PropagateJob)
        if self.auto_train and (are_detections_new or not are_poses_current) and not is_update_scheduled:
            self.training_worker.submit(PropagateJob())

    def _on_job_finished(self, job: Job, result: Any) -> None:
        self.job_errors.pop(type(job), None)
        self.session.refresh()
        match job:
            case CompileKernelsJob():
                self.session.load_fitter()
            case LocateJob():
                self._on_detections_ready(are_detections_new=True)
            case SelectFramesJob():
                self._are_upcoming_frames_stale = True
            case DrawTestSetJob():
                self._is_model_status_stale = True
                self.session.navigator.go_to_test_frame()
            case TrainJob():
                self._is_model_improving = model_registry.is_still_improving(self.project)
                self._mark_results_stale()
                self.training_worker.submit(PropagateJob())
            case PropagateJob():
                # The job has overwritten the effect that labels added meanwhile had on the upcoming frames.
                self._are_upcoming_frames_stale |= self.untrained_since is not None
                self._is_model_status_stale = True
                self.training_worker.submit(EmbeddingMapJob())
                if self.session.navigator.audit_version:
                    self.training_worker.submit(AuditJob())
            case EmbeddingMapJob():
                self.session.events.overview_changed.emit()
            case ModelStatusJob():
                self._set_model_status(result)
            case AuditJob() if self._is_audit_requested:
                self._is_audit_requested = False
                # The thread runs its tasks in order, so this callback follows the loading of the audit.
                self.session.background_thread.run_task(lambda: None, lambda _: self._report_audit_result())
            case ExportJob(output_path):
                self.message_posted.emit(f"Exported to {output_path}")

    def _set_model_status(self, model_status: dict[str, Any]) -> None:
        previous_status, self.model_status = self.model_status, model_status
        trend = model_status["verdict"]
        if previous_status and previous_status["verdict"] != trend and trend in ("flat", "unchecked"):
            self.message_posted.emit(model_status["advice"])
        self.model_status_changed.emit()

    def _report_audit_result(self) -> None:
        flags = self.session.navigator.review_queue.open_flags
        flagged_count = sum(not flag.conflicting_label for flag in flags)
        self.message_posted.emit(f"The audit flagged {flagged_count or 'none'} of the labels.")

    def _on_notice_received(self, notice: Notice) -> None:
        (self.warning_posted if notice.is_warning else self.message_posted).emit(notice.text)

    def _on_job_failed(self, job: Job, message: str) -> None:
        self._is_model_improving = False
        if isinstance(job, CompileKernelsJob) and not self.has_job(CompileKernelsJob):
            self.session.load_fitter()
        # These jobs run after every label, so report each distinct error only once.
        is_automatic = isinstance(job, RefreshFramesJob | ModelStatusJob)
        if not is_automatic or self.job_errors.get(type(job)) != message:
            self.error_reported.emit(message)
        # A rejected user request leaves no result out of date, so its error is not retained.
        if not isinstance(job, SelectFramesJob | DrawTestSetJob | ExportJob):
            self.job_errors[type(job)] = message
