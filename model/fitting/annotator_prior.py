"""The prior on annotator bias: each keypoint's displacement on its bone, and each annotator's world offset.

Labeling conventions differ too much for one fixed prior: keypoints may lie on the surface, be displaced
equally on all fingers, or agree with the model. The prior covariance is therefore a weighted sum of such
components, whose weights are estimated from the labels.
"""

import numpy as np
from scipy.linalg import block_diag

from labeltool_model.hand.anatomy import INDEX, THUMB
from labeltool_model.hand.keypoint_markers import Markers

_OFFSET_STD_MM = 1.5
"""The initial standard deviation of an annotator's offset, per axis."""
_UNKNOWN_MARKER_STD_MM = 50.0
_HYPERPRIOR_COUNT = 1.0
"""The number of well-determined parameters that moves a component's weight halfway from its initial 1."""


def build_bias_covariances(default_markers: Markers, annotator_count: int) -> list[np.ndarray]:
    """Return each component's covariance in mm², over marker displacements (J, 3) and offsets (A, 3)."""
    bones = default_markers.bones
    is_known = np.isfinite(default_markers.local_positions[:, 0])
    segments = np.where(bones >= INDEX, (bones - INDEX) % 4, -1)
    # Joints that lie deeper below the surface are labeled less consistently.
    depth_factors = np.where(bones <= THUMB, 2.0, np.where((segments == 0) | (bones == THUMB + 1), 1.4, 1.0))
    factor_products = np.outer(depth_factors, depth_factors)
    is_same_segment = (segments[:, None] == segments) & (segments >= 0)
    independent_stds = np.where(is_known, 1.5 * depth_factors, _UNKNOWN_MARKER_STD_MM)
    independent = np.kron(np.diag(independent_stds**2), np.eye(3))
    per_segment = np.kron(is_same_segment * factor_products, np.diag([0.7, 2.5, 1.5]) ** 2)
    toward_surface = np.kron(factor_products, np.diag([0, 0, 2.0]) ** 2)
    marker_components = [
        block_diag(component, np.zeros((3 * annotator_count,) * 2))
        for component in (independent, per_segment, toward_surface)
    ]
    offset_components = [
        block_diag(np.zeros_like(independent), np.diag(np.repeat(one_hot, 3) * _OFFSET_STD_MM**2))
        for one_hot in np.eye(annotator_count)
    ]
    return marker_components + offset_components


def estimate_bias_posterior(
    components: list[np.ndarray], hessian: np.ndarray, linear_term: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and covariance of the bias x, for the energy x·hessian·x - 2 linear_term·x.

    The weights of the prior covariance's `components` are estimated by MacKay's evidence updates.
    """
    weights = np.ones(len(components))
    for _ in range(12):
        prior_covariance = np.tensordot(weights, np.array(components), 1)
        gain = np.linalg.inv(np.eye(len(prior_covariance)) + hessian @ prior_covariance)
        coefficients = gain @ linear_term
        marginal_precision = gain @ hessian
        squared_norms = weights**2 * [coefficients @ component @ coefficients for component in components]
        effective_counts = weights * [np.sum(component * marginal_precision) for component in components]
        weights = (squared_norms + _HYPERPRIOR_COUNT) / (effective_counts + _HYPERPRIOR_COUNT)
    return prior_covariance @ coefficients, prior_covariance @ gain
