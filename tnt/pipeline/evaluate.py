"""The evaluate stage: scoring every stage on validation and test rows, the last by the code that will serve it."""

import functools
import operator
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tnt import tasks
from tnt.features.target import Scores
from tnt.model.additive import Additive
from tnt.model.fitted_trees import taken_apart
from tnt.model.predictor import Predictor
from tnt.model.voting import Voting
from tnt.pipeline import configuration, gate
from tnt.pipeline.gate import Incumbent
from tnt.pipeline.preparation.encode import Encoded, signal_of
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.recipe import Trained
from tnt.pipeline.student import BEFORE_REFIT
from tnt.runtime import shards
from tnt.runtime.engine import deal
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import SPLITS, Shard
from tnt.tasks import Task
from tnt.tasks.cutoffs import Z_95
from tnt.tasks.metrics import Tally


@dataclass
class _Sums:
    tallies: dict[str, Tally]
    # This (3, 3) matrix has the products of (1, student's prediction, teacher's prediction), summed over rows and
    # outputs.
    agreement: np.ndarray
    # On the rows that the model to beat has not seen, if there are any: the saved model's tally, and that one's.
    fair: tuple[Tally, Tally] | None = None
    # On those rows: the sum of the weights, and that of the squares of the weighted differences in loss.
    differences: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def __add__(self, other: "_Sums") -> "_Sums":
        tallies = {name: tally + other.tallies[name] for name, tally in self.tallies.items()}
        fair = self.fair or other.fair
        if self.fair and other.fair:
            fair = self.fair[0] + other.fair[0], self.fair[1] + other.fair[1]
        return _Sums(tallies, self.agreement + other.agreement, fair, self.differences + other.differences)


def evaluate(
    run: Run,
    prepared: Prepared,
    predictors: dict[str, Predictor],
    trained: Trained,
    incumbent: Incumbent | None,
) -> dict[str, dict[str, Any]]:
    """For each split: "metrics" by model, the saved one's score "bands" and "cutoffs", and its "fidelity" to a teacher.

    A bagged forest that is saved also gets "out_of_bag".
    """
    encoded, settings, first_stage = prepared.encoded, run.settings, trained.first_stage
    pairs = trained.students and trained.students.pairs
    beside_terms = (pairs.tree_factor, pairs.shift) if pairs else (1.0, 0.0)
    forest_task = first_stage.task if isinstance(first_stage, Voting) else encoded.labels.target.task
    depends_on = (
        settings.pipeline,
        forest_task,
        settings.negative_rate,
        settings.decision,
        settings.student.conformal,
        incumbent and (incumbent.version, [(bool(each.learned), each.are_new) for each in incumbent.seen]),
    )

    def compute(folder: str, _: Update) -> dict[str, dict[str, Any]]:
        return _measure(run, encoded, predictors, forest_task, beside_terms, incumbent, prepared.given_test, folder)

    return run.stage("evaluate", depends_on, compute)


def _measure(
    run: Run,
    encoded: Encoded,
    predictors: dict[str, Predictor],
    forest_task: Task,
    beside_terms: tuple[float, np.ndarray | float],
    incumbent: Incumbent | None,
    given_test: bool,
    folder: str,
) -> dict[str, dict[str, Any]]:
    """The first stage's mean, which the embed stage wrote, is a prediction of `forest_task`.

    The student's trees stand in for the teacher's own score. So the teacher is measured beside the same terms as they
    are, with their factor and their shift, which are `beside_terms`.
    """
    labels, work, rate = encoded.labels, run.work, run.settings.negative_rate
    task, shared = (
        run.settings.decision.applied_to(labels.target.task),
        Shared.write(f"{folder}/_predictors.safetensors", predictors),
    )
    models = run.settings.models
    distilled = bool((models.teacher or run.settings.columns.teacher) and models.student)
    unlabelled = isinstance(labels.target, Scores)
    # Fidelity compares the saved model with its teacher. Without one it is not reported.
    followed = models.last, "teacher" if distilled else models.last
    rival = incumbent and Shared.write(f"{folder}/_incumbent.safetensors", incumbent)
    constant = _baseline(run, encoded) + np.log(rate)

    def sums_of(shard: Shard) -> _Sums:
        encoding = encoded.encoding.get()
        table, rows = encoding.read(shard)
        weights, truth = labels.observed(table)
        if rate < 1 and not (given_test and shard.split == "test"):
            weights = weights / np.where(truth[:, 0], 1, rate)  # back to the true balance
        earlier, terms_scores = {}, encoded.fixed_scores(work, shard)
        if models.first and models.teacher and task.predicts_mean and not labels.context_of(table):
            earlier["forest"] = forest_task.scores(shards.read(work, shard, ["forest"])["forest"].astype(float))
        if models.teacher and models.student:
            earlier["network"] = shards.read(work, shard, ["network"])["network"] + terms_scores
        if distilled:
            earlier["teacher"] = shards.read(work, shard, ["soft"])["soft"] + terms_scores
        unseen = _unseen_by(shared.get(), models.last, shard.split)
        if distilled and models.teacher and "without_pairs" in unseen:
            added = Additive(np.zeros(truth.shape[1]), taken_apart(unseen[models.last])[1])
            earlier["teacher"] = beside_terms[0] * (earlier["teacher"] - terms_scores) + beside_terms[1]
            earlier["teacher"] += added.scores(encoding.encoder, rows) / labels.score_units[1]
        scores = {name: values + np.log(rate) for name, values in earlier.items()}
        signal, own = signal_of(table), {}
        for name, predictor in unseen.items():
            # The saved student is also one of the candidates, and is scored only once.
            if id(predictor) not in own:
                own[id(predictor)] = labels.standard(predictor.scores(encoding.encoder, rows, signal))
            scores[name] = own[id(predictor)]
        scores["baseline"] = np.broadcast_to(constant, truth.shape)
        if "offset" in table.column_names:
            offsets = table["offset"].to_numpy()[:, None] / labels.score_units[1]
            scores = {name: values + offsets for name, values in scores.items()}
        if rival:
            scores["incumbent"] = labels.standard(rival.get().scores(table))
        pair = [task.predictions(scores[name]).ravel() for name in followed]
        terms = np.array([np.ones(len(pair[0])), *pair])
        kind = task
        # With no label, all that can be measured is the distance from the teacher's predictions.
        if unlabelled:
            kind, scores = tasks.REGRESSION, {k: task.predictions(v) for k, v in scores.items() if k != "teacher"}
        queries = table["query"].to_numpy() if task.has_queries else None
        theirs = scores.pop("incumbent", None)
        tallies = {name: Tally.of(kind, values, truth, weights, queries) for name, values in scores.items()}
        sums = _Sums(tallies, terms @ terms.T)
        if rival and theirs is not None and (fair := rival.get().fair_rows(table)).any():
            own_rows = truth[fair], weights[fair], None if queries is None else queries[fair]
            sums.fair = Tally.of(kind, scores[models.last][fair], *own_rows), Tally.of(kind, theirs[fair], *own_rows)
            if kind.has_classes:
                rises = weights[fair] * (kind.losses(scores[models.last], truth) - kind.losses(theirs, truth))[fair]
                sums.differences = np.array([weights[fair].sum(), rises @ rises])
        return sums

    def produce(share: list[Shard]) -> Iterator[tuple[int, bytes]]:
        yield SPLITS.index(share[0].split), pickle.dumps(functools.reduce(operator.add, map(sums_of, share)))

    def consume(split: int, parts: Iterator[bytes]) -> dict[str, Any]:
        sums = functools.reduce(operator.add, map(pickle.loads, parts))
        metrics = {name: tally.metrics(labels.scale) for name, tally in sums.tallies.items()}
        result = {
            "metrics": metrics,
            **sums.tallies[models.last].details(labels.center, labels.scale),
            "fidelity": _fidelity(sums.agreement, labels.scale) if distilled else None,
        }
        if rival:
            margin = float(Z_95 * np.sqrt(sums.differences[1]) / (sums.differences[0] or 1))
            fair = sums.fair and (sums.fair[0].metrics(labels.scale), sums.fair[1].metrics(labels.scale), margin)
            result["fair"] = fair
        return result

    shares = [share for split in SPLITS[1:] for share in deal(encoded.split(split), run.engine.slots)]
    found = {
        SPLITS[key]: result for key, result in sorted(run.engine.reduce_by_key(produce, shares, consume, 3).items())
    }
    if incumbent:
        _compare(run, incumbent, tasks.REGRESSION if unlabelled else task, found)
    if configuration.has_out_of_bag(run.settings):
        found["out_of_bag"] = {"metrics": {"forest": _out_of_bag(run, encoded)}}
    return found


def _baseline(run: Run, encoded: Encoded) -> np.ndarray:
    """The score (outputs,) that suits the training rows best without any input: their mean, or their quantiles."""
    labels = encoded.labels
    table = shards.read_table(encoded.split("train")[0].path(f"{run.work}/split"), labels.columns)
    # Training may start quantiles nearer to the middle than they are, which would make a weak baseline.
    weights, truth = labels.observed(table)
    start = np.broadcast_to(labels.prior, truth.shape)
    start = start + table["offset"].to_numpy()[:, None] / labels.score_units[1] if "offset" in labels.columns else start
    return np.asarray(labels.prior + labels.target.task.conformal_shifts(start, truth, weights + 1e-12))


def _compare(run: Run, incumbent: Incumbent, task: Task, results: dict[str, dict[str, Any]]) -> None:
    """In each split's result, put what the gate compares in place of the metrics on its "fair" rows."""
    saved, validation = run.settings.models.last, results["validation"]
    unseen = validation["fair"][0]["rows"] if validation["fair"] else 0
    # In a split by time, the validation rows are newer than all that the measured model has learned from.
    is_ahead = bool(run.settings.columns.time) and unseen < validation["metrics"][saved]["rows"] / 2
    for result in results.values():
        compared = gate.comparison(task, incumbent, result["metrics"][saved], result.pop("fair"), is_ahead)
        result["comparison"] = compared
        result["metrics"] |= {"incumbent": compared["old"]} if compared["old"] else {}


def _unseen_by(predictors: dict[str, Predictor], saved: str, split: str) -> dict[str, Predictor]:
    """A refitted model has seen the validation rows, so there it is stood in for by the model that it was before."""
    if split != "validation" or BEFORE_REFIT not in predictors:
        return predictors
    return {name: predictors[BEFORE_REFIT] if each is predictors[saved] else each for name, each in predictors.items()}


def _fidelity(agreement: np.ndarray, scale: float) -> dict[str, float | None]:
    """How closely the student's predictions follow the teacher's, from the sums of their products."""
    means = agreement / agreement[0, 0]
    (student_variance, covariance), (_, teacher_variance) = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])
    both_vary = min(student_variance, teacher_variance) > 1e-12
    return {
        "correlation": float(covariance / np.sqrt(student_variance * teacher_variance)) if both_vary else None,
        "rms_difference": scale * float(np.sqrt(max(means[1, 1] - 2 * means[1, 2] + means[2, 2], 0))),
    }


def _out_of_bag(run: Run, encoded: Encoded) -> dict[str, Any]:
    """Each training row is scored by the trees that were grown without it. One that is in every bag is left out."""
    task = run.settings.decision.applied_to(encoded.labels.target.task)
    work, rate = run.work, run.settings.negative_rate

    def tally(shard: Shard) -> Tally:
        rows = shards.read(work, shard, ["forest", "out_of_bag", "label", "weight"])
        rows = shards.take(rows, np.flatnonzero(rows["out_of_bag"].any(axis=1)))
        scores = task.scores(rows["forest"].astype(float)) + np.log(rate)
        return Tally.of(task, scores, rows["label"], rows["weight"] / np.where(rows["label"][:, 0], 1, rate))

    shares = deal(encoded.split("train"), run.engine.slots)
    tallies = run.engine.map(lambda share: functools.reduce(operator.add, map(tally, share)), shares)
    return functools.reduce(operator.add, tallies).metrics(encoded.labels.scale)
