"""The keys and controls for several tracks, in the real window."""

import numpy as np


def test_keys_and_track_bar_edit_the_tracks(window, add_left_hand):
    navigator, track_bar = window.session.navigator, window.dock.panel.track_bar
    bones_layer = window.editor.canvas.bones_layer
    window.editor.job_scheduler.training_worker.submit = lambda job: None
    window.editor.job_scheduler.interactive_worker.submit = lambda job: None
    one_hand_vector_count = len(bones_layer.data)
    assert not track_bar.isVisible()
    add_left_hand()
    window.wait_until(track_bar.isVisible)
    assert len(bones_layer.data) == one_hand_vector_count + 20 * len(window.scene.tiles)

    right_joints = window.session.pose.joints
    window.press_key("Tab")
    assert track_bar.track_selector.currentText() == "Track: left"
    assert window.dock.panel.hand_diagram.handedness_selector.currentText() == "Left hand"
    window.press_key("Ctrl+T")
    dialog = track_bar.swap_dialog
    assert dialog.first_frame_field.value() == 100 and window.viewer.dims.order == (0, 1)
    dialog.last_frame_field.setValue(100)
    window.click_widget(dialog.buttons.button(dialog.buttons.StandardButton.Ok))
    assert np.array_equal(window.session.pose.joints, right_joints)

    window.editor.show_in_3d(True)
    window.editor.layer_manager.finish_change()
    assert list(window.viewer.layers["track names"].text.values) == ["left", "right"]
    window.click_widget(track_bar.remove_button)
    window.editor.layer_manager.finish_change()
    assert not track_bar.isVisible() and "track names" not in window.viewer.layers
    window.click_widget(window.dock.panel.add_track_button)
    assert list(navigator.tracks.names.values()) == ["right", "hand"] and track_bar.isVisible()
