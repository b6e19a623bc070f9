"""The 3D view: the point cloud, the skeleton and the hand model's Gaussians, in napari's 3D mode."""

import numpy as np
from napari.layers import Layer, Points, Vectors
from napari.viewer import Viewer
from psygnal import SignalInstance

from labeltool.editor import layer_data
from labeltool.editor.scene import DEFAULT_SPAN_MM, Scene
from napari_labeltool import PROJECT_KEY, layers

MAX_POINTS = 6000
NAME_OFFSET_MM = 105.0
"""The height of a track's name above the center of its hand."""


class View3D:
    def __init__(self, viewer: Viewer, scene: Scene, layer_manager: layers.LayerManager) -> None:
        self.viewer, self.scene, self._layer_manager = viewer, scene, layer_manager
        self.is_shown: bool = False
        layer_options = {"ndim": 3, "metadata": {PROJECT_KEY: str(scene.session.project.path)}}
        self.cloud_layer = Points(
            name="point cloud", size=1.6, face_color="#8c96aa", border_width=0, **layer_options
        )
        self.gaussians_layer = Points(
            name="Gaussians", face_color="#e8b48c", border_width=0, opacity=0.3, **layer_options
        )
        self.bones_layer = Vectors(
            name="3D skeleton", vector_style="line", edge_width=2, opacity=1, **layer_options
        )
        self.joints_layer = Points(name="3D keypoints", size=6, border_width=0, **layer_options)
        self.names_layer = Points(name="track names", size=0, border_width=0, **layer_options)
        self._hand_layers = [self.cloud_layer, self.gaussians_layer, self.bones_layer, self.joints_layer]
        self.layers: list[Layer] = []
        for layer in (*self._hand_layers, self.names_layer):
            layer.blending = "translucent_no_depth"
        self.gaussians_layer.shading = self.joints_layer.shading = "spherical"

    def show(self) -> None:
        if self.is_shown:
            return
        self.is_shown = True
        for signal in self._list_signals():
            signal.connect(self._update_layers)
        self.layers = []
        self._update_layers()

    def fit_view(self) -> None:
        camera = self.viewer.scene.camera
        camera.angles = (0, 0, 0)
        span = DEFAULT_SPAN_MM + 2 * np.abs(self._compute_hand_centers()[:, 1:]).max(axis=0, initial=0)
        camera.center, camera.zoom = (0, 0, 0), float((self.viewer.canvas.size / span).min())

    def hide(self) -> None:
        if self.is_shown:
            self.is_shown = False
            for signal in self._list_signals():
                signal.disconnect(self._update_layers)

    def _list_signals(self) -> list[SignalInstance]:
        events = self.scene.session.events
        return [self.scene.changed, events.pose_changed, events.other_hands_changed]

    def _compute_hand_centers(self) -> np.ndarray:
        """Return the center of each hand, (N, 3) in the viewer's axes."""
        centers = [center for _, center in layer_data.list_hand_centers(self.scene.session)]
        return layer_data.to_viewer_3d(self.scene.session, np.reshape(centers, (-1, 3)))

    def _update_names(self) -> None:
        names = [name for name, _ in layer_data.list_hand_centers(self.scene.session)]
        self.names_layer.data = self._compute_hand_centers() - (0, NAME_OFFSET_MM, 0)
        self.names_layer.text = {"string": {"array": names, "default": ""}, "color": "white", "size": 12}

    def _update_layers(self) -> None:
        session = self.scene.session
        has_names = session.navigator.tracks.has_several
        if (required_layers := self._hand_layers + [self.names_layer] * has_names) != self.layers:
            self.layers = required_layers
            self._layer_manager.set_layers(self.layers, 3, self.fit_view)
        if has_names:
            self._update_names()
        cloud, joints = (
            np.concatenate([self.scene.get_cloud(), *self.scene.get_other_clouds()]),
            session.pose.joints,
        )
        self.cloud_layer.data = layer_data.to_viewer_3d(session, cloud[:: len(cloud) // MAX_POINTS + 1])
        centers, radii = session.compute_gaussians()
        self.gaussians_layer.data = layer_data.to_viewer_3d(session, centers)
        is_finite, bones = np.isfinite(joints).all(axis=1), layer_data.build_bone_vectors_3d(session)
        self.joints_layer.data = layer_data.to_viewer_3d(session, joints[is_finite])
        self.bones_layer.data = bones.data
        if len(radii):
            self.gaussians_layer.size = 2 * radii
        if is_finite.any():
            self.joints_layer.face_color = layer_data.get_joint_colors(session.skeleton)[is_finite]
        if len(bones.data):
            self.bones_layer.edge_color = bones.color
        self._layer_manager.restore_layers()
