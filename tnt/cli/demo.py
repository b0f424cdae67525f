"""`tnt demo`: the whole job on generated clicks."""

import numpy as np
import pyarrow as pa

from tnt import api
from tnt.cli.inspect import show_row
from tnt.data import destinations, writers
from tnt.errors import require
from tnt.runtime import ownership, storage
from tnt.runtime.progress import console


def generated_clicks(rows: int) -> pa.Table:
    """Known effects: a peak at age 35, evenings, past clicks, some sites, and phones only at low prices."""
    random = np.random.default_rng(0)
    age, hour = random.integers(18, 80, rows), random.integers(0, 24, rows)
    past_clicks, price = random.negative_binomial(1, 0.3, rows), random.lognormal(3, 0.7, rows).round(2)
    site, device = random.zipf(1.4, rows) % 500, random.choice(["phone", "desktop", "tablet"], rows, p=[0.6, 0.3, 0.1])
    logit = (
        -2.6
        + np.exp(-(((age - 35) / 12) ** 2))
        + 0.6 * (hour >= 18)
        + 0.5 * np.log1p(past_clicks)
        + random.normal(0, 0.6, 500)[site]
        + 0.9 * ((device == "phone") & (price < 15))
    )
    return pa.table(
        {
            "age": pa.array(age, mask=random.random(rows) < 0.05),
            "hour": hour,
            "past_clicks": past_clicks,
            "price": price,
            "site": np.char.add("site-", site.astype(str)),
            "device": device,
            "browser": random.choice(["a", "b", "c", "d"], rows),
            "clicked": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int64),
        }
    )


def run_demo(out: str, engine: api.EngineName | None, master: str | None) -> None:
    require("train", "The demo", "torch")
    clicks, path = generated_clicks(30_000), f"{storage.absolute(out)}/generated-clicks.parquet"
    ownership.check_run(storage.absolute(out), is_gated=False)
    ownership.check_work(storage.absolute(out), [], writes_log=False)
    if not destinations.is_replaceable(path):
        raise ownership.clash(path)
    writers.write_parquet(path, [clicks])
    print(f"Wrote {len(clicks):,} generated clicks to {path}", flush=True)
    model = api.train(path, "clicked", out, engine=engine, master=master)
    row = int(model.predict(clicks[:100]).argmax())
    show_row(model, clicks.slice(row, 1), row, console())
    print(f"\nNext, open {out}/report.html, or run: tnt score {out} {path} --out scores.csv --reasons 3")
