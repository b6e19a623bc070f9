"""Rendering depth images and poses as RGB images, without Qt."""
