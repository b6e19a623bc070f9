"""The colors of the skeleton, shared by the editor and exported images."""

FINGER_COLORS = {
    "thumb": "#e66100",
    "index": "#f0e442",
    "middle": "#00b386",
    "ring": "#56b4e9",
    "pinky": "#e58fc0",
    "palm": "#ffffff",
}
"""Based on Okabe and Ito's colorblind-safe palette, lightened for dark images."""
