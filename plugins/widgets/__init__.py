"""The widgets of the docks. The plots use QPainter, since matplotlib is too slow to redraw on every frame."""
