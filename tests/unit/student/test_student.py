"""Soft trees."""

import numpy as np
import pytest
import torch
from helpers import hard_rows, mixed_table

import tnt
from tnt.boosting.complete import make_monotone
from tnt.kernels.eager_trees import eager_trees
from tnt.model.fitted_trees import taken_apart
from tnt.student.fused import FusedTrees


def random_trees(random, depth, outputs, trees=70):
    shape = trees, 2**depth - 1
    arrays = [
        random.integers(5, size=shape).astype(np.int32),
        random.integers(2, size=shape).astype(np.float32),
        random.normal(size=shape).astype(np.float32),
        random.lognormal(size=shape).astype(np.float32),
        random.normal(size=(trees, 2**depth, outputs)).astype(np.float32),
    ]
    return [torch.tensor(array) for array in arrays]


# With sharp gates, a block of rows leaves most of a tree unreached, and the kernel skips that part.
@pytest.mark.parametrize(
    ("depth", "outputs", "rows", "sharpness"), [(1, 1, 1, 1), (3, 1, 130, 1), (5, 4, 64, 1), (6, 2, 130, 8)]
)
def test_fused_kernel_matches_autograd(depth, outputs, rows, sharpness):
    random = np.random.default_rng(depth)
    x = torch.tensor(
        np.where(random.random((rows, 5)) < 0.2, np.nan, random.normal(size=(rows, 5))), dtype=torch.float32
    )
    feature, missing, *learned = random_trees(random, depth, outputs)
    learned[1] *= sharpness
    upstream, results = torch.tensor(random.normal(size=(rows, outputs))), []
    for function, dtype in ((FusedTrees.apply, torch.float32), (eager_trees, torch.float64)):
        parameters = [part.to(dtype).clone().requires_grad_() for part in learned]
        out = function(x.to(dtype), feature, missing.to(dtype), *parameters)
        results.append([out.detach(), *torch.autograd.grad(out, parameters, upstream.to(dtype))])
    for fused, eager in zip(*results, strict=True):
        np.testing.assert_allclose(fused, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("depth", "outputs"), [(5, 3), (7, 1)])
def test_a_large_batch_of_deep_trees_gives_each_row_its_own_score(runs, depth, outputs):
    parts, random = tnt.load(runs("binary")).parts, np.random.default_rng(depth)
    rows = parts.preprocessor.rows(mixed_table(4099))
    x, feature = parts.encoder.transform(rows), random.integers(len(parts.encoder.features), size=(90, 2**depth - 1))
    fitted = taken_apart(parts.predictor)[0]
    trees = fitted._replace(
        feature=feature.astype(np.int32),
        threshold=np.nanmean(x, axis=1)[feature],
        sharpness=random.lognormal(3, size=feature.shape) / (np.nanstd(x, axis=1)[feature] + 1e-9),
        missing_right=random.random(feature.shape) < 0.5,
        leaves=random.normal(size=(90, 2**depth, outputs)),
        bias=np.zeros(outputs),
        offsets=random.normal(size=(len(fitted.offsets), outputs)),
    )
    trees = trees.additive()
    alone = [trees.scores(parts.encoder, rows.take(slice(row, row + 1))) for row in range(4099)]
    np.testing.assert_array_equal(trees.scores(parts.encoder, rows), np.concatenate(alone))


def test_scoring_matches_the_torch_trees(runs, task):
    model, frame = tnt.load(runs(task)), hard_rows()
    trees, rows = model.parts.trees, model.parts.preprocessor.rows(frame)
    arrays = (
        model.parts.encoder.transform(rows).T,
        trees.feature,
        1.0 * trees.missing_right,
        trees.threshold,
        trees.sharpness,
        trees.leaves,
    )
    expected = eager_trees(*map(torch.tensor, arrays)).numpy() + model.parts.predictor.bias
    for term in (term for term in model.parts.predictor.terms if term.kind != "trees"):
        expected += sum(each.values(model.parts.encoder, rows) for each in term.expressions(model.parts.encoder))
    predicted = model.parts.target.squeezed(model.parts.task.predictions(expected))
    np.testing.assert_allclose(model.predict(frame), predicted, rtol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_projected_leaves_make_any_soft_trees_monotone(seed):
    random = np.random.default_rng(seed)
    feature, *rest = random_trees(random, 1 + seed % 5, 1, trees=3)
    make_monotone(rest[-1].numpy(), np.array([1, -1, 0, 0, 0], np.int8)[feature.numpy()])
    x = torch.tensor(random.normal(size=(2000, 5)))

    def scores(values):
        return eager_trees(values, feature, *(part.double() for part in rest))

    for column, sign in ((0, 1), (1, -1)):
        moved = x.clone()
        moved[:, column] += torch.tensor(random.exponential(size=2000))
        assert (sign * (scores(moved) - scores(x))).min() > -1e-12
