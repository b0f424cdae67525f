"""The teacher that a pipeline's name stands for."""

from collections.abc import Callable
from functools import partial

from tnt import settings
from tnt.networks.deepfm import DeepFM
from tnt.networks.inputs import Inputs
from tnt.networks.sequences import ConvNet, RankLSTM
from tnt.networks.teacher import MLP, OwnTeacher, Teacher, WideAndDeep
from tnt.networks.vision import ImageTeacher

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
