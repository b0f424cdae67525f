"""What every task promises: its NumPy and torch halves agree, and its derivatives are those of its loss."""

import numpy as np
import pytest
import torch

from tnt import tasks


@pytest.fixture(params=tasks.TASKS.values(), ids=str)
def case(request):
    task, random = request.param, np.random.default_rng(0)
    outputs = 3 if task.has_output_per_class else 1
    labels = random.integers(0, max(outputs, 2), 20) if task.has_classes else random.normal(size=20)
    return task, random.normal(size=(20, outputs)), task.label_matrix(labels.astype(float), outputs)


def test_the_link_has_an_inverse(case):
    task, scores, _ = case
    np.testing.assert_allclose(task.predictions(task.scores(task.predictions(scores))), task.predictions(scores))


def test_the_loss_and_its_derivatives_agree_with_autograd(case):
    task, scores, labels = case
    given = torch.tensor(scores, requires_grad=True)
    losses = task.torch_losses(given, torch.tensor(labels))
    (slopes,) = torch.autograd.grad(losses.sum(), given, create_graph=True)
    (curvatures,) = torch.autograd.grad(slopes[:, 0].sum(), given)
    np.testing.assert_allclose(task.losses(scores, labels), losses.detach())
    gradients, hessians = task.gradients(task.predictions(scores), labels), task.hessians(task.predictions(scores))
    factor = slopes[0, 0].item() / gradients[0, 0]
    np.testing.assert_allclose(factor * gradients, slopes.detach())
    np.testing.assert_allclose(factor * hessians[:, 0], curvatures[:, 0])
    assert hessians.max() <= task.largest_hessian
