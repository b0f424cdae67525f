"""A pipeline's name, such as `jsdf-deepfm-dgbdt`, as the choices for its three slots."""

import re
from typing import NamedTuple

BOOSTED = ("gbdt", "xgboost", "adaboost")
SERIES = (*BOOSTED, "cdt")  # each tree depends on those before it
DEEP_FOREST = "deepforest"
FIRST_STAGES = ("cart", "jsdt", "bagging", "rf", "jsdf", *SERIES, DEEP_FOREST)
TEACHERS = ("mlp", "widedeep", "deepfm", "lstm", "convnet", "densenet")
HEADS = ("dndf", "nbdt")  # students that take the place of their teacher's last layer
STUDENTS = ("odt", "sdt", "sgbm", "dgbdt", *HEADS)
END_TO_END = "dtnt"
# The literature's own spellings.
_ALIASES = {
    "rf": "random[-_ ]?forest",
    "xgboost": "xgb",
    DEEP_FOREST: "deep[-_ ]forest|gcforest",
    "mlp": "dnns?",
    "widedeep": "wide[-_ &]*(?:and[-_ ])?deep|w ?& ?d|wd",
    "deepfm": "dfm",
    "lstm": "r(?:ank)?[-_]?lstm",
    "convnet": "conv",
}


def is_own(part: str | None) -> bool:
    """Whether this names a user's torch module, as `package.module:Class`."""
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", part or ""))


class Plan(NamedTuple):
    first: str | None
    teacher: str | None
    student: str | None  # dTNT counts as a student, since it trains as one module

    def __str__(self) -> str:
        return "-".join(filter(None, self))

    @property
    def last(self) -> str:
        """The stage whose model is saved, as metrics.json calls it."""
        return "student" if self.student else "teacher" if self.teacher else "forest"

    @classmethod
    def parse(cls, name: str) -> "Plan":
        for usual, others in _ALIASES.items():
            name = re.sub(rf"(?<![^-])(?:{others})(?![^-])", usual, name.strip(), flags=re.IGNORECASE)
        parts = [part if is_own(part) else part.lower() for part in name.split("-")]
        if parts == [END_TO_END]:
            return cls(None, None, END_TO_END)
        if len(parts) == 1 and parts[0] in HEADS:
            return cls(None, "mlp", parts[0])

        def take(choices: tuple[str, ...], own: bool) -> str | None:
            return parts.pop(0) if parts and (parts[0] in choices or (own and is_own(parts[0]))) else None

        plan = cls(take(FIRST_STAGES, False), take(TEACHERS, True), take(STUDENTS, True))
        if parts or (plan.first and plan.student and not plan.teacher):
            raise ValueError(
                f"Join with hyphens a first stage ({', '.join(FIRST_STAGES)}), a teacher ({', '.join(TEACHERS)}) and "
                f"a student ({', '.join(STUDENTS)}), or one of them, or two neighbours. Or give {END_TO_END}"
            )
        if plan.first == DEEP_FOREST and plan.teacher:
            raise ValueError("A deep forest stands alone. To explain one, score with it and run tnt distill")
        return plan
