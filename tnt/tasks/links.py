"""Between raw scores (logits or values) and predictions, for each task. Arrays are (n, outputs)."""

import numpy as np


def predictions(task: str, scores: np.ndarray) -> np.ndarray:
    if task == "regression":
        return scores
    if task == "binary":
        small = np.exp(-np.abs(scores))
        return np.asarray(np.where(scores >= 0, 1, small) / (1 + small))
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def raw_scores(task: str, predicted: np.ndarray) -> np.ndarray:
    """The inverse of `predictions`, kept finite at probabilities of 0 and 1."""
    if task == "regression":
        return predicted
    clipped = np.clip(predicted, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped) - (np.log1p(-clipped) if task == "binary" else 0))


def losses(task: str, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's squared error or cross-entropy (n,)."""
    if task == "regression":
        return np.asarray((scores - labels)[:, 0] ** 2)
    if task == "binary":
        return np.asarray((np.logaddexp(0, scores) - labels * scores)[:, 0])
    shifted = scores - scores.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.exp(shifted).sum(axis=1)) - (labels * shifted).sum(axis=1))
