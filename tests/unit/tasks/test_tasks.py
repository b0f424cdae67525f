"""What every task promises: its NumPy and torch halves agree, and its derivatives and metrics are those of its loss."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from tnt import tasks
from tnt.tasks.context import in_context
from tnt.tasks.cutoffs import Cutoffs
from tnt.tasks.metrics import Tally
from tnt.training import learner


@pytest.fixture(params=tasks.TASKS.values(), ids=str)
def case(request):
    task, random = request.param, np.random.default_rng(0)
    outputs = len(task.output_names("abc")) or 1
    labels = random.integers(0, max(outputs, 2), 20) if task.has_classes else random.lognormal(size=20)
    return task, random.normal(size=(20, outputs)), task.label_matrix(labels.astype(float), outputs)


def test_the_link_has_an_inverse(case):
    task, scores, _ = case
    np.testing.assert_allclose(task.predictions(task.scores(task.predictions(scores))), task.predictions(scores))


def derivatives(task, scores, labels):
    given = torch.tensor(scores, requires_grad=True)
    losses = task.torch_losses(given, torch.tensor(labels))
    (slopes,) = torch.autograd.grad(losses.sum(), given, create_graph=True)
    curvatures = torch.autograd.grad(slopes[:, 0].sum(), given)[0] if task.name != "quantile" else None
    return losses.detach(), slopes.detach(), curvatures


def test_the_loss_and_its_derivatives_agree_with_autograd(case):
    task, scores, labels = case
    (losses, slopes, _), predicted = derivatives(task, scores, labels), task.predictions(scores)
    np.testing.assert_allclose(task.losses(scores, labels), losses)
    if task.name == "quantile":  # Its gradients are those of the plain pinball loss, before the damping.
        slopes = slopes * np.sqrt(1 + (scores / 3) ** 2)
    factor = slopes[0, 0].item() / task.gradients(predicted, labels)[0, 0]
    np.testing.assert_allclose(factor * task.gradients(predicted, labels), slopes)
    if task.name != "quantile":  # Its loss is straight on either side of the label.
        # A Hessian is the expected one, which is that for a label equal to the prediction.
        np.testing.assert_allclose(
            factor * task.hessians(predicted)[:, 0], derivatives(task, scores, predicted)[2][:, 0]
        )
        assert task.hessians(predicted).max() <= task.largest_hessian


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
def test_deviance_is_scikit_learns_and_an_offset_can_be_worked_into_the_labels(name, power):
    task, random = (
        tasks.TASKS[name].with_parameters({"power": power} if name == "tweedie" else {}),
        np.random.default_rng(1),
    )
    (scores, offsets), weights = random.normal(size=(2, 200)), random.random(200)
    labels = random.gamma(2, size=200) * ((random.random(200) < 0.6) | (name == "gamma"))
    found = Tally.of(task, scores[:, None] - np.log(7), labels[:, None] / 7, weights).metrics(scale=7)
    expected = metrics.mean_tweedie_deviance(labels, np.exp(scores), sample_weight=weights, power=power)
    assert found["deviance"] == pytest.approx(expected)
    rates, heavier = task.without_offsets(labels, weights, offsets)
    with_offsets = weights * task.losses((scores + offsets)[:, None], labels[:, None])
    np.testing.assert_allclose(heavier * task.losses(scores[:, None], rates[:, None]), with_offsets)


def test_pinball_loss_and_coverage_are_those_of_the_sorted_quantiles():
    task, random = tasks.TASKS["quantile"], np.random.default_rng(2)
    scores, labels = random.normal(size=(300, 3)), random.normal(size=300)
    found, ordered = Tally.of(task, scores, task.label_matrix(labels, 3), np.ones(300)).metrics(), np.sort(scores)
    losses = [metrics.mean_pinball_loss(labels, ordered[:, k], alpha=level) for k, level in enumerate(task.levels)]
    assert found["pinball"] == pytest.approx(np.mean(losses))
    assert found["coverage_0.9"] == pytest.approx(np.mean(labels <= ordered[:, 2]))


def test_ndcg_is_scikit_learns_with_ties_and_in_any_order():
    random = np.random.default_rng(3)
    queries, scores = random.integers(0, 30, 600), random.integers(0, 6, 600).astype(float)
    labels = random.integers(0, 4, 600) * (queries > 1)
    found = Tally.of(tasks.TASKS["ranking"], scores[:, None], labels[:, None], np.ones(600), queries).metrics()
    expected = [metrics.ndcg_score([2 ** labels[queries == q] - 1], [scores[queries == q]], k=10) for q in range(2, 30)]
    assert found["ndcg"] == pytest.approx(np.mean(expected))


def test_a_context_adds_offsets_and_centres_each_query():
    random = np.random.default_rng(4)
    context = {"query": np.repeat([7, -3, 9], [4, 1, 5]), "offset": random.normal(size=(10, 1))}
    scores, weights = random.normal(size=(10, 1)), random.random(10) + 0.1
    expected = scores + context["offset"]
    for query in (7, -3, 9):
        rows = context["query"] == query
        expected[rows] -= np.average(expected[rows, 0], weights=weights[rows])
    batch = {name: torch.tensor(values) for name, values in (context | {"weight": weights}).items()}
    np.testing.assert_allclose(in_context(scores, weights, context), expected, atol=1e-12)
    np.testing.assert_allclose(learner.in_context(torch.tensor(scores), batch), expected, atol=1e-7)


def test_cutoffs_add_up_to_scikit_learns_figures():
    random = np.random.default_rng(5)
    chances, weights = random.random(500).round(2), random.random(500)
    labels = random.random(500) < chances
    halves = [Cutoffs.of(0.33, chances[at], labels[at], weights[at]) for at in (slice(200), slice(200, None))]
    table = (halves[0] + halves[1]).table(false_negative_cost=4)
    assert 0.33 in [row["threshold"] for row in table]
    for row in table:
        flagged = chances > row["threshold"]
        assert row["precision"] == pytest.approx(metrics.precision_score(labels, flagged, sample_weight=weights))
        assert row["recall"] == pytest.approx(metrics.recall_score(labels, flagged, sample_weight=weights))
        assert row["cost"] == pytest.approx(np.average((flagged & ~labels) + 4 * (labels & ~flagged), weights=weights))
    # Wilson's interval for 10 in 40, worked by hand.
    rates = Cutoffs.of(0.5, np.repeat([0.9, 0.1], [10, 30]), np.zeros(40), np.ones(40)).rates()
    assert rates["false_positive_rate"] == pytest.approx((0.25, 0.1419, 0.4019), abs=1e-4)
    assert rates["false_negative_rate"] is None
