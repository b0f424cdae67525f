"""Setting a run's plan directly."""

from dataclasses import replace

from tnt.pipeline.planning import observing, rules


def change_plans(monkeypatch, change=lambda plan: plan, **shape):
    """Runs plan as if their table had this `shape`, and follow `change(plan)`. Their plans go to the result."""
    plans = []

    def make_plan(given, table, machine, earlier):
        plans.append(change(rules.make_plan(given, replace(table, **shape), machine, earlier)))
        return plans[-1]

    monkeypatch.setattr(observing, "make_plan", make_plan)
    return plans
