"""The GBDT first stage and Algorithm 2, against plain implementations."""

import dataclasses

import numpy as np
import pytest
import torch
from helpers import mixed_table, prepared, stored

from tnt import settings, tasks
from tnt.boosting.grower import Grower
from tnt.tasks.classification import logit
from tnt.teacher.inputs import Inputs
from tnt.zoo.boosting import ensembles, stage
from tnt.zoo.oblique.students import Oblique

KINDS = {
    "gbdt": ensembles.Newton,
    "xgboost": ensembles.Newton,
    "adaboost": ensembles.AdaBoost,
    "cdt": ensembles.Cascade,
}


def grown(run, encoded, kind="gbdt", **changes):
    config = settings.Forest(trees=4, depth=3, feature_share=1, shrinkage="none", strength=3, learning_rate=0.5)
    config, folder = dataclasses.replace(config, **changes), f"{run.work}/forest{len(changes)}"
    return stage.grow(run, encoded, KINDS[kind], config, folder, lambda *_: None)


@pytest.mark.parametrize(
    ("kind", "task"), [("gbdt", "binary"), ("gbdt", "multiclass"), ("adaboost", "multiclass"), ("cdt", "binary")]
)
def test_boosting_goes_on_from_its_checkpoint(tmp_path, monkeypatch, kind, task):
    run, encoded = prepared(mixed_table(1500, task), tmp_path, {"training.checkpoint_seconds": 0})
    whole = grown(run, encoded, kind, per_class=True, trees=5, ties="lowest")
    saved = grown(run, encoded, kind, per_class=True, trees=2)
    grow, counts = Grower.grow, []
    monkeypatch.setattr(Grower, "grow", lambda *arguments: counts.append(1) or grow(*arguments))
    resumed = grown(run, encoded, kind, per_class=True, trees=5)
    assert len(counts) == len(whole.feature) - len(saved.feature) > 0
    for name, array in vars(whole).items():
        np.testing.assert_array_equal(getattr(resumed, name), array)


def test_each_boosted_stump_is_the_best_newton_step(tmp_path):
    run, encoded = prepared(mixed_table(800)[["age", "late", "member", "y"]], tmp_path)
    forest, rows = grown(run, encoded, depth=1, bootstrap=False), stored(run, encoded, "train", "bins", "label")
    y, prior = rows["label"][:, 0], logit(encoded.labels.mean)
    scores = np.full(len(y), prior)
    for tree in range(4):
        p = 1 / (1 + np.exp(-scores))
        g, h = 4 * (y - p), 4 * p * (1 - p)
        sides = [column > cut for column in rows["bins"].T for cut in np.unique(column)[:-1]]
        right = max(sides, key=lambda side: sum(g[part].sum() ** 2 / h[part].sum() for part in (side, ~side)))
        steps = np.array([0.5 * g[part].sum() / (h[part].sum() + 3) for part in (~right, right)])
        np.testing.assert_allclose(forest.value[tree, 1:, 0], prior + 4 * steps, rtol=1e-4)
        scores += steps[right.astype(int)]


def oblique(trees, **given):
    torch.manual_seed(0)
    config = settings.Student(trees=trees, depth=2, loss="residuals", **given)
    student = Oblique(Inputs(tasks.REGRESSION, np.zeros(1), *[None] * 5), config, np.array([[0.0] * 3, [1.0] * 3]))
    x = torch.randn(400, 3)
    return student, {"features": x, "label": x[:, :1].tanh(), "soft": x[:, 1:2]}


def test_algorithm_2_has_the_papers_gradients():
    student, batch = oblique(3, alpha=0.7, temperature=2, step=1)
    student.leaves.data.normal_()
    outputs, total, loss = student.parts(batch)[1], 0, 0
    for output in outputs.unbind(1):
        residual = -2 * 0.7 * 2**2 * (total - batch["soft"]) - 2 * 0.3 * (total - batch["label"])
        loss, total = loss + (residual - output).square().sum(), total + output.detach()
    learned = [student.weight, student.threshold, student.leaves]
    found, expected = (torch.autograd.grad(each, learned) for each in (student.losses(batch).sum(), loss))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize(("step", "converges"), [(None, True), (1, False)])
def test_algorithm_2_as_written_overshoots_a_squared_error(step, converges):
    """Its residual is twice the error, so the second tree takes back all that the first one gave."""
    student, batch = oblique(2, alpha=0, step=step)
    optimizer = torch.optim.Adam(student.parameters(), 0.05)
    for _ in range(300):
        optimizer.zero_grad()
        student.losses(batch).mean().backward()
        optimizer.step()
    left = ((student(batch) - batch["label"]).square().mean() / batch["label"].var()).item()
    assert left < 0.01 if converges else left > 0.9
