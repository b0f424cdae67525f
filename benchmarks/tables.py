"""The real tables, their splits, and the yardstick's result on each split."""

import importlib.util
import json
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

SHARED = Path(__file__).resolve().parents[2] / "shared"
CACHE = Path(__file__).resolve().parent / ".cache"
# Defaults are tuned on other seeds (100 and up), never on these.
REPORTED_SEEDS = (0, 1, 2)
CRITEO_NUMBERS = [f"I{i}" for i in range(1, 14)]
CRITEO_CATEGORIES = [f"C{i}" for i in range(1, 27)]


@dataclass(frozen=True)
class Table:
    label: str
    task: str
    drop: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)  # categories written as integers
    group: str | None = None
    separator: str = ","


AMAZON_CODES = [
    "RESOURCE", "MGR_ID", "ROLE_ROLLUP_1", "ROLE_ROLLUP_2", "ROLE_DEPTNAME", "ROLE_TITLE", "ROLE_FAMILY_DESC",
    "ROLE_FAMILY", "ROLE_CODE",
]  # fmt: skip
DIABETES_CODES = ["admission_type_id", "discharge_disposition_id", "admission_source_id"]
TABLES = {
    "wdbc": Table("diagnosis", "binary", ["id"]),
    "adult": Table("salary", "binary", ["fnlwgt"]),
    "amazon": Table("ACTION", "binary", codes=AMAZON_CODES),
    "bank": Table("y", "binary", ["duration"], separator=";"),
    "bike": Table("cnt", "regression", ["instant", "casual", "registered"]),
    "housing": Table("median_house_value", "regression"),
    "letter": Table("lettr", "multiclass"),
    "credit": Table("SeriousDlqin2yrs", "binary", ["Unnamed: 0"]),
    "diabetes": Table("readmitted", "multiclass", ["encounter_id"], DIABETES_CODES, group="patient_nbr"),
    "criteo": Table("label", "binary"),
}


def load(name: str) -> pd.DataFrame:
    """Read a table as its SOURCES.md describes it. TNT and every peer get this same frame."""
    table = TABLES[name]
    if name == "criteo":
        return pd.read_csv(
            SHARED / "data/criteo/criteo.tsv.gz",
            sep="\t",
            names=["label", *CRITEO_NUMBERS, *CRITEO_CATEGORIES],
            dtype=dict.fromkeys(CRITEO_CATEGORIES, str),
        )
    frame = pd.read_csv(SHARED / f"data/tabular/{name}.csv.gz", sep=table.separator, low_memory=False)
    for column in table.codes:
        frame[column] = "c" + frame[column].astype(str)
    return frame.drop(columns=table.drop)


def split(name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A random 90/10 split; whole groups go to one side where the table has them."""
    frame, group = load(name), TABLES[name].group
    unit = pd.factorize(frame.pop(group))[0] if group else np.arange(len(frame))
    is_test = (np.random.default_rng(seed).permutation(unit.max() + 1) < 0.1 * (unit.max() + 1))[unit]
    return frame[~is_test].reset_index(drop=True), frame[is_test].reset_index(drop=True)


def yardstick_module():
    spec = importlib.util.spec_from_file_location("yardstick", SHARED / "yardstick.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def yardstick(name: str, seed: int) -> dict[str, dict[str, float]]:
    """Test metrics of LightGBM at its defaults and tuned. They do not depend on TNT, so they are kept on disk."""
    path = CACHE / f"yardstick-{name}-{seed}.json"
    if not path.exists():
        table = TABLES[name]
        with warnings.catch_warnings(action="ignore"):
            result = yardstick_module().compare(*split(name, seed), table.label, table.task)
        CACHE.mkdir(exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())
