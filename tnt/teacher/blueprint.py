"""The teacher that a pipeline's name stands for."""

from collections.abc import Callable
from functools import partial

from tnt import settings
from tnt.teacher.base import MLP, OwnTeacher, Teacher, WideAndDeep
from tnt.teacher.deepfm import DeepFM
from tnt.teacher.inputs import Inputs
from tnt.zoo.images.teacher import ImageTeacher
from tnt.zoo.sequences.teachers import ConvNet, RankLSTM

_TEACHERS: dict[str, Callable[[Inputs, settings.Teacher], Teacher]] = {
    "mlp": MLP,
    "widedeep": WideAndDeep,
    "deepfm": DeepFM,
    "lstm": RankLSTM,
    "convnet": ConvNet,
    "densenet": ImageTeacher,
}


def build_teacher(name: str, inputs: Inputs, config: settings.Teacher) -> Teacher:
    return _TEACHERS.get(name, partial(OwnTeacher, name))(inputs, config)
