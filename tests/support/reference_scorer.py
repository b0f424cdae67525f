"""A binary model scored from docs/model-format.md alone, with nothing from TNT."""

import json
import math
import re
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal

from safetensors.numpy import load_file


def shortened(text):
    if re.fullmatch(r"-?\d+(\.\d*)?", text):
        return format(Decimal(text).normalize(), "f")
    return text.lower() if text.lower() in ("true", "false") else text


def code(slot, value, edges):
    if math.isnan(edges[0]):
        return int(value) + 2**30 if value is not None and abs(value) < 2**30 and value == int(value) else 0
    return slot if slot is not None else 32 if value is None else int(sum(edge < value for edge in edges))


def factors(a, slots, values):
    a = {name.removeprefix("predictor.factors."): array for name, array in a.items()}
    vectors = [
        a["vectors"][a["starts"][side] + code(slots.get(column), values[column], a["edges"][side])].astype(float)
        for side, column in enumerate(a.get("columns", ()))
    ]
    partners = [(side, hub) for side, hub in enumerate(a.get("hubs", ())) if side != hub]
    return sum(vectors[side] @ vectors[hub] * a["directions"][side, 0] for side, hub in partners)


def pair_term(a, t, slots, values):
    a = {name.removeprefix("predictor.pairs."): array for name, array in a.items()}
    codes = list(map(code, slots, values, a["edges"][t]))
    cells = slice(*a["key_starts"][t : t + 2])
    base, key = 2**21 if len(codes) == 3 else 2**32, 0
    for each in codes:
        key = key * base + min(int(each), base - 1)
    amount = dict(zip(a["keys"][cells].tolist(), a["amounts"][cells, 0], strict=True)).get(key, 0)
    left, right = (a["vectors"][slice(*a["vector_starts"][2 * t + side :][:2])] for side in (0, 1))
    if codes[0] < len(left) and codes[1] < len(right):
        amount += left[codes[0]].astype(float) @ right[codes[1]].astype(float)
    return amount


def predict(folder, row):
    folder = folder / json.loads((folder / "current.json").read_text())["version"]
    encoder, a = (
        json.loads((folder / "model.json").read_text())["parts"]["encoder"],
        load_file(folder / "arrays.safetensors"),
    )
    score, values, slots, c = a["predictor.bias"][0], [], {}, 0
    for column in encoder["columns"]:
        value = row[column["name"]]
        if column["kind"] == "category":
            text = re.sub(
                r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", "" if value is None else str(value)).strip()
            )
            first, stop = a["encoder.starts"][c : c + 2]
            at = a["encoder.text_offsets"]
            known = {bytes(a["encoder.text"][at[s] : at[s + 1]]).decode(): s - first for s in range(first + 2, stop)}
            alike = [slot for value, slot in known.items() if shortened(value) == shortened(text)]
            slot = known.get(text, known.get(shortened(text), alike[0] if len(alike) == 1 else 1)) if text else 0
            if a["predictor.offset_starts"][c] + slot < a["predictor.offset_starts"][c + 1]:
                score += a["predictor.offsets"][a["predictor.offset_starts"][c] + slot, 0]
            slots[len(values)] = slot
            value, c = first + slot, c + 1
        elif column["kind"] == "date" and value is not None:
            value = datetime.fromisoformat(value).replace(tzinfo=UTC).timestamp()
        values.append(value)

    score += factors(a, slots, values)
    for t, columns in enumerate(a.get("predictor.pairs.columns", ())):
        used = [i for i in columns if i >= 0]
        score += pair_term(a, t, [slots.get(i) for i in used], [values[i] for i in used])

    def feature(about):
        value, kind, special = values[about["column"]], about["kind"], encoder["columns"][about["column"]]["special"]
        if kind in ("count", "mean"):
            return float(a["encoder.encodings"][value, about["part"]])
        if kind in ("missing", "special"):
            return float(value is None if kind == "missing" else value == special[about["part"]])
        if value is None or (kind == "value" and value in special):
            return None
        if kind == "value":
            return min(max(value, -1e30), 1e30)
        moment = datetime.fromtimestamp(value, UTC)
        return moment.weekday() if kind == "weekday" else getattr(moment, kind)

    x, gates = [feature(about) for about in encoder["features"]], a["predictor.feature"].shape[1]

    def below(tree, node):
        if node >= gates:
            return a["predictor.leaves"][tree, node - gates, 0]
        value, right = x[a["predictor.feature"][tree, node]], float(a["predictor.missing_right"][tree, node])
        if value is not None:
            z = (value - a["predictor.threshold"][tree, node]) * a["predictor.sharpness"][tree, node]
            right = 0 if z < -1 else 1 if z > 1 else 0.5 + 0.75 * z - 0.25 * z**3
        return (1 - right) * below(tree, 2 * node + 1) + right * below(tree, 2 * node + 2)

    return 1 / (1 + math.exp(-score - sum(below(tree, 0) for tree in range(len(a["predictor.feature"])))))
