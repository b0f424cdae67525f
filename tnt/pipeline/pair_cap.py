"""Choosing the pairs of columns that a glass box keeps under `student.pairs`."""

import numpy as np

from tnt.model.predictor import Predictor
from tnt.pipeline.boosting import Pairs
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards

_ROWS = 2000


def most_useful_pairs(predictor: Predictor, encoded: Encoded) -> Pairs:
    """All of a glass box's pairs, by how much each moves the scores of validation rows beyond its columns' curves."""
    encoding = encoded.encoding.get()
    table, rows = encoding.read(shards.heads(encoded.split("validation"), _ROWS)[0])
    weights = encoded.labels.of(table)[0] + 1e-12
    explainer = predictor.explainer_against(encoding.encoder, rows, weights)
    assert explainer
    pairs = [(columns[0], columns[1]) for columns in explainer.interacting if len(columns) == 2]
    alone = {column: explainer.dependence([column], rows) for column in {column for pair in pairs for column in pair}}

    def strength(pair: tuple[int, int]) -> float:
        joint = explainer.dependence(list(pair), rows) - alone[pair[0]] - alone[pair[1]]
        return float(weights @ np.square(joint - np.average(joint, axis=0, weights=weights)).sum(axis=1))

    return tuple(sorted(pairs, key=strength, reverse=True))
