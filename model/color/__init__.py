"""MediaPipe's pretrained hand models for color images, and their landmarks as evidence for the fit."""
