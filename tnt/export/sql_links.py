"""Each link in SQL: from the columns `tnt_score_0` onwards to the output columns."""

from typing import NamedTuple

from tnt.export.dialects import Spark, double
from tnt.tasks import Label


class Link(NamedTuple):
    steps: list[dict[str, str]]  # Scratch columns by name. Each step may read those before it.
    outputs: dict[str, str]


def _literals(sql: Spark, classes: list[Label]) -> list[str]:
    def literal(value: Label) -> str:
        if isinstance(value, str):
            return sql.text(value)
        return double(value) if isinstance(value, float) else str(value)

    return list(map(literal, classes))


def _identity(sql: Spark, scores: list[str], classes: list[Label]) -> Link:
    return Link([], {"prediction": scores[0]})


def _logistic(sql: Spark, scores: list[str], classes: list[Label]) -> Link:
    negative, positive = _literals(sql, classes)
    prediction = f"CASE WHEN {scores[0]} > 0 THEN {positive} ELSE {negative} END"
    return Link([], {"prediction": prediction, "probability": f"1e0 / (1e0 + exp(least(-{scores[0]}, 700e0)))"})


def _softmax(sql: Spark, scores: list[str], classes: list[Label]) -> Link:
    exponentials = [f"exp({score} - tnt_top)" for score in scores]
    steps = [{"tnt_top": f"greatest({', '.join(scores)})"}, {"tnt_total": " + ".join(exponentials)}]
    best = " ".join(f"WHEN {score} THEN {label}" for score, label in zip(scores, _literals(sql, classes), strict=True))
    by_class = {
        f"probability_{label}": f"{each} / tnt_total" for label, each in zip(classes, exponentials, strict=True)
    }
    return Link(steps, {"prediction": f"CASE tnt_top {best} END", "probability": "1e0 / tnt_total", **by_class})


LINKS = {"identity": _identity, "logistic": _logistic, "softmax": _softmax}
