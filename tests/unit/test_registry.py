"""The list of models, and how their defaults meet the user's settings."""

import json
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
        assert all(name.startswith(registry.load(part.code).part_type) for name, part in types.items())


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


@pytest.mark.parametrize(
    ("key", "value", "suited"),
    [
        ("forest.purity", 0.9, {"pipeline": "cdt"}),
        ("forest.levels", 3, {"pipeline": "deepforest"}),
        ("forest.learning_rate", 0.3, {"pipeline": "adaboost"}),
        ("forest.per_class", True, {"pipeline": "gbdt-mlp"}),
        ("forest.columns", ["a"], {"forest.source": "model.txt"}),
        ("student.inference", "hard", {"pipeline": "nbdt"}),
        ("teacher.rank_weight", 2, {"pipeline": "lstm", "columns": {"entity": "a", "time": "t"}}),
        ("sequences.steps", 5, {"columns": {"entity": "a", "time": "t"}}),
        ("images.size", 16, {"pipeline": "deepforest", "columns.image": "a"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_setting_of_another_model_or_kind_of_data_is_refused(key, value, suited):
    configuration.check(settings.resolve({key: value}, suited))
    configuration.check(settings.resolve({key: settings.DEFAULTS[key]}))
    with pytest.raises(tnt.InputError, match=f"Setting {key} is for a"):
        configuration.check(settings.resolve({key: value}))


@pytest.mark.parametrize(
    ("given", "idle"),
    [
        (
            settings.read_config("laptop") | {"pipeline": "rf"},
            ["teacher.members", "student.trees", "student.undistilled"],
        ),
        ({"pipeline": "dgbdt", "teacher.min_count": 3, "student.temperature": 2}, ["student.temperature"]),
        ({"forest": {"source": "model.txt", "trees": 3, "group_size": 2}}, ["forest.trees"]),
        ({"gate.tolerance": 0.1}, ["gate.tolerance"]),
        ({"forest": {"shrinkage": "none", "strength": 3}, "student.step": 1}, ["forest.strength", "student.step"]),
    ],
)
def test_a_setting_of_a_part_that_the_run_lacks_gets_a_warning(given, idle):
    with pytest.warns(tnt.InputWarning, match="has no effect") as caught:
        configuration.check(settings.resolve(given))
    assert [str(each.message).split()[1] for each in caught] == idle


def test_a_default_that_was_asked_for_is_obeyed_in_a_long_config_and_from_a_record():
    long = {key: value for key, value in settings.DEFAULTS.items() if not key.startswith("split.")}
    asked = settings.resolve({"pipeline": "cart", "forest.bootstrap": True})
    assert configuration.first_stage(settings.resolve(long | {"pipeline": "cart"})).trees == 80
    record = json.loads(json.dumps(asked.as_record()))
    del record["split"]
    record["forest"]["bins"] = 32
    again = configuration.first_stage(settings.resolve(record))
    assert (again.trees, again.bootstrap, again.bins) == (1, True, 32)


@pytest.mark.parametrize("format", ["format1", "format2"])
def test_in_the_settings_of_a_stored_run_a_default_is_not_set(format):
    stored = json.loads((RELEASE.parent / format / "run/run.json").read_text())["settings"]
    config = settings.resolve(stored | {"pipeline": "gbdt-mlp-sgbm", "warm_start": None})
    configuration.check(config)
    assert configuration.first_stage(config).shrinkage == "none" and configuration.student(config).alpha == 1


def test_a_comparison_gives_a_shared_setting_to_the_pipelines_that_can_obey_it():
    shared = settings.resolve({"forest.shrinkage": "parent"})
    with pytest.warns(tnt.InputWarning, match="forest.shrinkage does not apply to the pipeline gbdt"):
        configs = comparison.variant_settings(shared, {name: {"pipeline": name} for name in ("rf", "gbdt")})
    assert [configuration.first_stage(config).shrinkage for config in configs.values()] == ["parent", "none"]
    with pytest.warns(tnt.InputWarning, match="forest.purity does not apply to the pipeline rf"):
        variants = {name: {"pipeline": name} for name in ("rf", "cdt")}
        configs = comparison.variant_settings(settings.resolve({"forest.purity": 0.9}), variants)
    assert [config.forest.purity for config in configs.values()] == [0.8, 0.9]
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
