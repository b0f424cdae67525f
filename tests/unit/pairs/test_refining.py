"""An update's vectors, against the equations of the posterior written out for each value."""

import numpy as np
import pytest

from tnt import tasks
from tnt.pairs import refining
from tnt.pairs.rows import ScoredRows


def drifted(task, seed):
    """Rows whose labels follow other vectors than those in their scores. The last code of each side is new."""
    random = np.random.default_rng(seed)
    truth = [random.normal(size=(size, 3)) * 0.7 for size in (12, 9)]
    known = [(side + random.normal(size=side.shape) * 0.3)[:-1] for side in truth]
    codes = {i: random.integers(len(side), size=2000) for i, side in enumerate(truth)}
    padded = [np.vstack([side, np.zeros(3)]) for side in known]
    scores, true = ((left[codes[0]] * right[codes[1]]).sum(axis=1, keepdims=True) for left, right in (padded, truth))
    labels = (true + random.logistic(size=true.shape) > 0) * 1.0 if task is tasks.BINARY else true
    rows = ScoredRows(task, codes, scores, labels, random.uniform(0.5, 1.5, 2000), np.zeros(2000))
    return rows, known, padded, [random.uniform(1, 50, len(side)) for side in known]


@pytest.mark.parametrize("task", [tasks.BINARY, tasks.REGRESSION])
@pytest.mark.parametrize("seed", range(2))
def test_at_rest_the_new_rows_pull_each_vector_as_hard_as_the_earlier_ones_hold_it(monkeypatch, task, seed):
    monkeypatch.setattr(refining, "_ROUNDS", 600)
    rows, known, padded, counts = drifted(task, seed)
    found = refining.refined(rows, (0, 1), known, counts, 100)
    scores = (found[0][rows.codes[0]] * found[1][rows.codes[1]]).sum(axis=1, keepdims=True)
    residuals = rows.weights * (rows.labels - task.predictions(scores))[:, 0]
    for own, other in ((0, 1), (1, 0)):
        prior = sum(n * np.outer(u, u) for n, u in zip(counts[own], known[own], strict=True)) / counts[own].sum()
        met = padded[other][rows.codes[other]]
        one_row = np.mean([h * np.outer(v, v) for h, v in zip(rows.hessians[:, 0], met, strict=True)], axis=0)
        for code, count in enumerate([*counts[own], 0]):
            its = rows.codes[own] == code
            hold = (np.linalg.inv(prior) + count * one_row) @ (found[own][code] - padded[own][code])
            np.testing.assert_allclose(residuals[its] @ found[other][rows.codes[other][its]], hold, atol=1e-3)


def test_well_known_values_stay_and_new_ones_learn():
    rows, known, _, counts = drifted(tasks.REGRESSION, 2)
    found = refining.refined(rows, (0, 1), known, [own * 1e9 for own in counts], 100)
    np.testing.assert_allclose(found[0][:-1], known[0], atol=1e-5)
    is_new = rows.codes[0] == 11
    assert refining.with_vectors(rows, (0, 1), known, found).losses[is_new].sum() < 0.6 * rows.losses[is_new].sum()
