"""Bayesian logistic regression with independent Gaussian weights, by Laplace's approximation."""

import numpy as np

from fairlp.errors import SolverError, require

# Newton's method stops when its step would save this part of the loss, and then takes that step.
TOLERANCE = 1e-10
MAX_STEPS = 1000


def posterior(
    mean: np.ndarray, precision: np.ndarray, x: np.ndarray, clicks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One arm's weights and their precision, after `clicks` (m,) in the contexts `x` (m, d).

    The weights θ minimise ``Σ precision·(θ − mean)²/2 + Σ ln(1 + exp(∓θ·x))``, with a minus for
    a click. Each precision then grows by ``Σ x²·p·(1 − p)``, where ``p = sigmoid(θ·x)``.
    """
    expit = require("scipy.special").expit
    # In units of each weight's deviation the prior is ‖shift‖²/2, and a miss mirrors a click.
    deviation, sign = precision**-0.5, 1.0 - 2.0 * clicks
    z = x * deviation
    z *= sign[:, None]
    shift, margins = _minimise(z, sign * (x @ mean))
    curvature = expit(margins) * expit(-margins)
    return mean + deviation * shift, precision + np.einsum("i,ij,ij->j", curvature, x, x)


def _minimise(z: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The s of least ``‖s‖²/2 + Σ ln(1 + exp(margins + z·s))``, and the margins there."""
    expit = require("scipy.special").expit
    shift = np.zeros(z.shape[1])
    loss = _loss(shift, margins)
    for _ in range(MAX_STEPS):
        surprise = expit(margins)
        gradient = shift + surprise @ z
        step = _newton_step(z * np.sqrt(surprise * (1 - surprise))[:, None], gradient)
        saving, change = gradient @ step, z @ step
        if abs(saving) <= TOLERANCE * max(loss, 1.0):
            return shift - step, margins - change
        length = 1.0
        while (tried := _loss(shift - length * step, margins - length * change)) > (
            loss - length * saving / 4
        ):
            length /= 2
        shift, margins, loss = shift - length * step, margins - length * change, tried
    raise SolverError("the bandit's update did not converge: standardise the features")


def _loss(shift: np.ndarray, margins: np.ndarray) -> float:
    return shift @ shift / 2 + np.logaddexp(0, margins).sum()


def _newton_step(a: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """``(I + a'a)⁻¹·gradient``, by Woodbury's identity where `a` has few rows."""
    rows, columns = a.shape
    if rows < columns:
        return gradient - np.linalg.solve(a @ a.T + np.eye(rows), a @ gradient) @ a
    return np.linalg.solve(a.T @ a + np.eye(columns), gradient)
