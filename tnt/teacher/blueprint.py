"""The recipe from which a worker, or a loaded model, builds its torch modules afresh."""

from dataclasses import dataclass, field

import numpy as np

from tnt import registry, settings
from tnt.teacher.base import Teacher
from tnt.teacher.inputs import Inputs
from tnt.training.learner import Learner


@dataclass(frozen=True)
class Blueprint:
    """Models are given by their names in the registry, since this is saved as JSON."""

    inputs: Inputs
    config: settings.Teacher
    teacher: str | None = None
    student: str | None = None
    student_config: settings.Student = field(default_factory=settings.Student)
    width: int = 0  # How many numbers the student reads.

    def build_teacher(self) -> Teacher:
        name = str(self.teacher)
        own_name = [name] if registry.is_custom(name) else []
        teacher: Teacher = registry.network(name, "teacher")(*own_name, self.inputs, self.config)
        return teacher

    def build_student(self, standard: np.ndarray) -> Learner:
        """`standard` (2, width) has the centre and the scale of each number that the student reads."""
        student: Learner = registry.network(str(self.student), "student")(self, standard)
        return student
