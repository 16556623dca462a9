"""Smoothers and their aggregates as the paper defines them: dense matrices, one trial at a time."""

import numpy as np


def knn_matrices(points, ks):
    """`points` must be whole numbers, so that equal distances are exactly equal."""
    points = np.reshape(points, (len(points), -1))
    n = len(points)
    matrices = np.zeros((len(ks), n, n))
    for i in range(n):
        order = sorted(range(n), key=lambda j: (j != i, ((points[i] - points[j]) ** 2).sum(), j))
        for member, k in enumerate(ks):
            matrices[member, i, order[:k]] = 1 / k
    return matrices


def risk_estimates(matrices, y, sigma):
    """n r̂ of equation (6)."""
    return np.array([np.sum((y - a @ y) ** 2) + 2 * np.trace(sigma @ a) - np.trace(sigma) for a in matrices])


def weights(matrices, y, sigma, beta):
    risks = risk_estimates(matrices, y, sigma)
    unscaled = np.exp(-(risks - risks.min()) / beta)
    return unscaled / unscaled.sum()


def erm(matrices, y, sigma):
    return matrices[np.argmin(risk_estimates(matrices, y, sigma))] @ y


def ewa(matrices, y, sigma, beta):
    return sum(w * a @ y for w, a in zip(weights(matrices, y, sigma, beta), matrices, strict=True))


def sewa(matrices, y, sigma, beta):
    return sum(w * (a + a.T - a.T @ a) @ y for w, a in zip(weights(matrices, y, sigma, beta), matrices, strict=True))
