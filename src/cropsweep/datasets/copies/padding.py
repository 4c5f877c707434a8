"""Tell a photo from the flat padding that rotating, shifting or letterboxing puts around it."""

import numpy as np

_TOLERANCE = 5


def content_mask(grey: np.ndarray) -> np.ndarray:
    """uint8: 1 on the photo and 0 on padding."""
    import cv2

    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]].astype(int)
    shared_by = (np.abs(corners[:, None] - corners) <= _TOLERANCE).sum(axis=1)
    whole = np.ones_like(grey)
    if shared_by.max() < 2:
        return whole
    level = corners[shared_by.argmax()]
    unlike_padding = (np.abs(grey.astype(np.int16) - level) > _TOLERANCE).astype(np.uint8)
    unlike_padding = cv2.medianBlur(unlike_padding, 3)
    outlines, _ = cv2.findContours(unlike_padding, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return whole
    hull = cv2.convexHull(np.concatenate(outlines))
    mask = np.zeros_like(grey)
    cv2.fillConvexPoly(mask, hull, 1)
    # A plain backdrop is part of the photo: what it lacks tells two photos apart. Padding differs from it
    # in leaving one solid shape with straight sides.
    solid = max(map(cv2.contourArea, outlines)) > 0.9 * cv2.contourArea(hull)
    straight = len(cv2.approxPolyDP(hull, 1.5, True)) <= 9
    if not (solid and straight and 0.25 < mask.mean() < 0.995):
        return whole
    return cv2.erode(mask, np.ones((3, 3), np.uint8))
