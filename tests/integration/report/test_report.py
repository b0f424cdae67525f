import json
import re
import shutil

import numpy as np
import pytest
from helpers import QUICK, metrics_of, mixed_table
from sklearn.metrics import roc_auc_score

import tnt

SCRIPT = "<script>document.title='ran'</script>$x^$"


def test_segments_and_an_existing_models_scores(cli, runs, tmp_path):
    run = shutil.copytree(runs("binary"), tmp_path / "run", ignore=shutil.ignore_patterns("work"))
    frame = mixed_table(1000, seed=3).assign(old=lambda f: 300 + 5 * f["age"], region=np.tile(["north", "south"], 500))
    frame.to_csv(tmp_path / "rows.csv")
    assert cli("report", run, "--data", tmp_path / "rows.csv", "--segment", "region", "--compare", "old")[0] == 0
    table = next(run.glob("report-*.html")).read_text().split('id="review"')[1].split("</table>")[0]
    found = [float(auc) for auc in re.findall(r"<td>[\d,]+</td><td>([\d.]+)", table)]
    parts = frame, frame[::2], frame[1::2]
    expected = [roc_auc_score(p["y"], scores) for p in parts for scores in (tnt.load(run).predict(p), p["old"])]
    assert found == pytest.approx(expected, abs=2e-4)
    code, _, errors = cli("report", run, "--data", tmp_path / "rows.csv", "--segment", "noise")
    assert code == 2 and "over 100 values" in errors


@pytest.mark.slow
def test_the_report_in_a_browser(chromium, runs, tmp_path):
    from playwright.sync_api import sync_playwright

    frame = mixed_table(600).rename(columns={"age": SCRIPT, "y": "<b>y</b>"}).replace({"yes": SCRIPT + "\x01"})
    tnt.train(frame, "<b>y</b>", tmp_path, settings=QUICK | {"student.max_features_per_tree": 2}, quiet=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        for run in (runs("binary"), runs("multiclass"), runs("regression"), tmp_path):
            page, events = browser.new_page(viewport={"width": 1100, "height": 800}), []
            page.on("request", lambda request, events=events: events.append(request.url))
            page.on("console", lambda message, events=events: events.append(message.text))
            page.goto((run / "report.html").as_uri())
            assert [event for event in events if not event.startswith("data:")] == [page.url]
            assert (run / "report.html").stat().st_size < 5e6 and page.locator("script").count() == 0
            assert page.evaluate("document.images.length > 12 && [...document.images].every(i => i.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 1100
            page.set_viewport_size({"width": 390, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            student = metrics_of(run)["test"]["student"]
            figure = f"{student['logloss']:.4f}" if "logloss" in student else f"{student['r2']:.4f}"
            assert figure in page.locator(".shipped", has_text="(this model)").inner_text()
        assert page.title() == "TNT report: <b>y</b>" and SCRIPT in page.inner_text("body")


def test_a_limit_that_was_reached_is_in_the_log_the_record_and_the_report(tmp_path):
    settings = QUICK | {"pipeline": "dgbdt", "student.sample_rows": 200}
    with pytest.warns(tnt.InputWarning, match="grown on 200 rows.* student.sample_rows moves it"):
        tnt.train(mixed_table(1000), "y", tmp_path, settings=settings, quiet=True)
    limits = {each["setting"]: each for each in json.loads((tmp_path / "run.json").read_text())["limits"]}
    assert limits["student.sample_rows"]["share_of_rows"] == pytest.approx(0.75, abs=0.01)
    assert "grown on 200 rows" in (tmp_path / "report.html").read_text().split('id="limits"')[1]
