"""The Qt-free core of the editor: state, edits, images and mouse gestures. The napari plugin displays it."""
