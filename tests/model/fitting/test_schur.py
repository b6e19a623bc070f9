import numpy as np
import pytest

from labeltool_model.fitting.schur import back_substitute, eliminate_variables


@pytest.mark.parametrize("damping", [0.0, 0.5])
def test_eliminate_variables_with_back_substitution_solves_the_full_system(damping):
    rng = np.random.default_rng(0)
    jacobian, gradient = rng.normal(size=(20, 7)), rng.normal(size=7)
    hessian = jacobian.T @ jacobian
    reduced, coupling = eliminate_variables(np.c_[hessian, gradient], 4, damping)
    step = -np.linalg.solve(reduced[:, :-1], reduced[:, -1])
    expected = -np.linalg.solve(hessian + np.diag([damping] * 4 + [0] * 3), gradient)
    np.testing.assert_allclose(np.r_[back_substitute(coupling, step), step], expected)
