"""The list of models, and how their defaults meet the user's settings."""

import subprocess
import sys

import pytest
from helpers import RELEASE

import tnt
from tnt import registry, settings
from tnt.pipeline import comparison, configuration
from tnt.runtime import run


def test_all_the_code_that_the_registry_names_is_there():
    names = [name for spec in registry.MODELS.values() for name in (spec.train, spec.network, spec.check) if name]
    names += [name for kind in registry.DATA_KINDS.values() for name in (kind.convert, kind.describe_signal)]
    assert all(callable(registry.load(name)) for name in names)
    for types in registry.PARTS.values():
        assert [registry.load(part.code).part_type for part in types.values()] == list(types)


def trained_with(config):
    sections = {"forest": configuration.first_stage, "teacher": configuration.teacher, "student": configuration.student}
    return settings.flatten({name: vars(section(config)) for name, section in sections.items()})


@pytest.mark.parametrize("pipeline", registry.MODELS)
def test_a_setting_that_the_user_gave_is_obeyed_or_refused(pipeline):
    needs = registry.MODELS[pipeline].needs
    data = {"sequences": {"columns": {"entity": "a", "time": "t"}}, "images": {"columns.image": "a"}}.get(needs, {})
    tried = {"forest.trees": 80, "forest.bootstrap": True, "forest.shrinkage": "james-stein", "forest.prune": 0.1}
    tried |= {"teacher.members": 3, "teacher.blend": True, "student.trees": 3, "student.alpha": 0.8, "student.layer": 1}
    tried |= {"student.temperature": 2, "student.loss": "sum", "student.gates": "column"}
    for key, value in tried.items():
        config = settings.resolve({"pipeline": pipeline, key: value}, data)
        try:
            configuration.check(config)
        except tnt.InputError as error:
            assert key in str(error)
        else:
            assert trained_with(config)[key] == value


def test_a_model_fills_in_only_what_the_user_left_open():
    expected = {"forest.trees": 1, "forest.bootstrap": False, "forest.shrinkage": "none", "forest.depth": 3}
    assert expected.items() <= trained_with(settings.resolve({"pipeline": "cart", "forest.depth": 3})).items()
    assert trained_with(settings.resolve({"pipeline": "cart-mlp"}))["forest.bootstrap"]


def test_a_comparison_gives_a_shared_setting_to_the_pipelines_that_can_obey_it():
    shared = settings.resolve({"forest.shrinkage": "parent"})
    with pytest.warns(tnt.InputWarning, match="forest.shrinkage does not apply to the pipeline gbdt"):
        configs = comparison.variant_settings(shared, {name: {"pipeline": name} for name in ("rf", "gbdt")})
    assert [configuration.first_stage(config).shrinkage for config in configs.values()] == ["parent", "none"]
    with pytest.raises(tnt.InputError, match=r"forest\.shrinkage cannot be 'parent'"):
        configuration.check(comparison.variant_settings(shared, {"gbdt": {"pipeline": "gbdt"}})["gbdt"])


def test_the_default_model_scores_without_the_zoo_or_the_training_code():
    program = f"""
import sys, tnt
tnt.load({str(RELEASE / "models/default-binary")!r})
print([name for name in sys.modules if name.startswith(("tnt.zoo", "tnt.teacher", "tnt.student", "tnt.training"))])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(("edited", "is_kept"), [("report/page.py", True), ("forest/splits.py", False)])
def test_work_files_outlive_edits_that_cannot_change_them(tmp_path, monkeypatch, edited, is_kept):
    monkeypatch.setattr(run.resources, "files", lambda _: tmp_path)
    monkeypatch.setattr(run, "code_digest", run.code_digest.__wrapped__)
    (tmp_path / edited).parent.mkdir()
    digests = []
    for text in ("a = 1", "a = 2"):
        (tmp_path / edited).write_text(text)
        digests.append((run.work_digest(), run.code_digest()))
    assert (digests[0][0] == digests[1][0]) == is_kept and digests[0][1] != digests[1][1]
