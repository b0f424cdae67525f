"""The steps of a plan in words, for `tnt check`, run.json and the report."""

from collections.abc import Iterator

from tnt.pipeline import configuration
from tnt.pipeline.planning import omissions
from tnt.pipeline.planning.facts import EarlierShape, TableShape
from tnt.plan import BoostedRows, Distillation, Step, Teaching, TrainingPlan
from tnt.settings import Settings


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _trees(student: Distillation, boosted: BoostedRows, rows: int) -> str:
    shapes = dict.fromkeys(f"{shape.most_trees:,} of depth {shape.depth}" for shape in student.shapes)
    text = f"soft trees, up to {' or '.join(shapes)}"
    if boosted.train < rows:
        text += f", grown on {boosted.train:,} of the rows"
    if student.synthetic_rows:
        text += f", with {student.synthetic_rows:,} synthetic rows too"
    return text if student.tuning else f"{text}, not tuned"


def _teacher(plan: TrainingPlan, teaching: Teaching, name: str, rows: int) -> str:
    epochs = _counted(teaching.descent.epochs(), "epoch")
    text = f"{_counted(plan.network.members or 1, f'{name} network')} of up to {epochs}"
    if teaching.trees:
        text += f", blended with {_trees(teaching.trees, plan.boosted_rows, rows)}"
    return text if teaching.folds == 1 else f"{teaching.folds} folds, each with {text}"


def _students(plan: TrainingPlan, given: Settings, table: TableShape, earlier: EarlierShape | None) -> Iterator[Step]:
    rows = table.train_rows
    for student in plan.students:
        if earlier:
            more = student.shapes[0].most_trees if student.shapes else 0
            what = f"the earlier model's {_counted(earlier.trees, 'tree')}, tuned further, and up to {more} more"
        elif plan.teacher and student == plan.teacher.trees:
            what = "the trees in the teacher's blend"
        elif omissions.has_soft_trees(given):
            what = _trees(student, plan.boosted_rows, rows)
        else:
            what = f"{given.models.present[-1].name}, from a random start"
        yield Step(f"{student.config.kind} student", rows, what)
    if plan.refit:
        what = _trees(plan.refit, plan.boosted_rows, table.learned_rows)
        yield Step("distilled student, refitted", table.learned_rows, what)


def steps(plan: TrainingPlan, given: Settings, table: TableShape, earlier: EarlierShape | None) -> tuple[Step, ...]:
    found, (first, teacher, _) = list[Step](), given.models
    if first:
        grown = f"{first.name}, with {_counted(configuration.first_stage(given).trees, 'tree')}"
        found.append(
            Step("forest", table.train_rows, f"imported from {given.forest.source}" if given.forest.source else grown)
        )
    if plan.vectors:
        what = (
            "merged into the earlier model's"
            if earlier
            else "for pairs of ids, where validation rows show that they help"
        )
        found.append(Step("vectors", table.learned_rows if plan.vectors.recounts else table.train_rows, what))
    if teacher and plan.teacher:
        rows = table.train_rows if plan.teacher.folds == 1 else table.learned_rows
        found.append(Step("teacher", rows, _teacher(plan, plan.teacher, teacher.name, rows)))
    found += _students(plan, given, table, earlier)
    if plan.pairs:
        config, rows = plan.students[0].config, table.learned_rows if plan.pairs.recounts else table.train_rows
        what = f"up to {config.pair_terms}, where validation rows show that they help"
        if config.monotone:
            what += "; none on a monotone column, whose order it could undo"
        found.append(Step("pair terms", min(rows, plan.pairs.counted_rows), what))
    found.append(Step("evaluate", table.validation_rows + table.test_rows, "validation and test rows"))
    if plan.catches_up:
        found.append(
            Step("catch up", table.held_out_rows, "an update on the held-out rows, once the gates have passed")
        )
    return tuple(found)
