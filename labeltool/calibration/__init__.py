"""Checking and calibrating a multi-camera rig, with the hand as the calibration target."""
