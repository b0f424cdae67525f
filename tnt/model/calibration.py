"""Refitting a model's level and scale on recent rows. Both go into its bias and terms, so it stays one exact sum."""

import numpy as np

from tnt.errors import InputError, shown
from tnt.explain import phrases
from tnt.features.encoder import Rows
from tnt.glassbox.edits import Editor
from tnt.model.evaluation import Truth
from tnt.model.parts import Parts

_FEWEST_ROWS = 10


def calibrated(parts: Parts, rows: Rows, truth: Truth) -> tuple[Editor, str]:
    """The new model with these rows as its background, and what was done in words."""
    explainer, name = parts.explainer, shown(parts.target.name)
    if explainer is None:
        raise InputError(f"Only a sum of terms can be calibrated, and this model is {parts.predictor.describe()}.")
    scores = parts.predictor.scores(parts.encoder, rows)
    offsets = parts.encoder.with_offsets(np.zeros((len(scores), 1)), rows)
    counts = np.isfinite(offsets[:, 0]) & (truth.weights > 0)  # A row without exposure says nothing.
    labels = truth.labels[counts]
    if len(labels) < _FEWEST_ROWS:
        raise InputError(f"Calibrating takes at least {_FEWEST_ROWS} labelled rows, and there are {len(labels)}.")
    if (labels == labels[0]).all():
        raise InputError(f"Label {name} has only one value in these rows. Calibrate on more of them.")
    levels, scale = parts.task.calibration(scores[counts], offsets[counts], labels, truth.weights[counts])
    if scale <= 0:
        raise InputError(f"On these rows, higher scores do not mean a higher {name}. Train again, or use more rows.")
    terms = tuple(term.scaled(scale) for term in explainer.terms)
    editor = Editor.of(explainer, rows, truth.weights).of_terms(levels + scale * explainer.bias, terms)
    added = ", ".join(map(phrases.amount, levels[:5])) + ", ..." * (len(levels) > 5)
    return editor, f"Calibrated on {len(labels):,} rows: the score times {scale:.3f}, then {added}"
