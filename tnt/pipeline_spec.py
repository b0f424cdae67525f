"""A pipeline's name, such as `jsdf-deepfm-dgbdt`, as the choices for its three slots."""

import re
from typing import NamedTuple

from tnt import registry
from tnt.registry import ModelSpec, Slot

_SLOTS: tuple[Slot, ...] = ("first", "teacher", "student")


class PipelineSpec(NamedTuple):
    first: ModelSpec | None
    teacher: ModelSpec | None
    student: ModelSpec | None

    def __str__(self) -> str:
        return "-".join(spec.name for spec in self.present)

    @property
    def present(self) -> list[ModelSpec]:
        return [spec for spec in self if spec]

    @property
    def last(self) -> str:
        """The stage whose model is saved, as metrics.json calls it."""
        if self.student:
            return "student"
        return "teacher" if self.teacher else "forest"

    @property
    def needs_images(self) -> bool:
        return any(spec.needs == "images" for spec in self.present)

    @classmethod
    def parse(cls, name: str) -> "PipelineSpec":
        """Raises a ValueError that says what a name may be."""
        names = _model_names(name)
        specs: list[ModelSpec | None] = []
        for slot in _SLOTS:
            specs.append(registry.find(names[0], slot) if names else None)
            if specs[-1]:
                names.pop(0)
        chosen = cls(*specs)
        if names or (chosen.first and chosen.student and not chosen.teacher):
            first, teachers, students = (_listed(slot) for slot in _SLOTS)
            raise ValueError(
                f"Join with hyphens a first stage ({first}), a teacher ({teachers}) and a student ({students}), "
                "or one of them, or two neighbours"
            )
        for spec in chosen.present:
            if spec.stands_alone and len(chosen.present) > 1:
                raise ValueError(f"{spec.name} stands alone. To explain it, score with it and run tnt distill")
        if chosen.student and chosen.student.default_teacher and not chosen.teacher:
            return chosen._replace(teacher=registry.MODELS[chosen.student.default_teacher])
        return chosen


def _model_names(pipeline: str) -> list[str]:
    pipeline = pipeline.strip()
    for spec in registry.MODELS.values():
        if spec.aliases:  # An alias may hold a hyphen itself, so they are replaced before the name is split.
            pipeline = re.sub(rf"(?<![^-])(?:{spec.aliases})(?![^-])", spec.name, pipeline, flags=re.IGNORECASE)
    return [name if registry.is_custom(name) else name.lower() for name in pipeline.split("-")]


def _listed(slot: Slot) -> str:
    return ", ".join(name for name, spec in registry.MODELS.items() if spec.slot == slot)
