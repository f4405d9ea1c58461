"""The pages in headless Chromium."""

import csv

import numpy as np
import pytest
from helpers import KINDS, TOY, cloud, save

import pointel
from pointel.reporting import Pictured, write_matches

NAMES = ["007", "1e3", "2024-01-02", "<b>a</b> &amp;", "$x^2$ %{x}", "</script><!--", "<img src=x>"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    root = tmp_path_factory.mktemp("names")
    with (root / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "label"])
        for seed in range(35):
            saved = save(root / f"<i>{seed}&lt;.npy", cloud(list(KINDS)[seed % 3], seed))
            table.writerow([saved.name, NAMES[seed % len(NAMES)]])
    pointel.train(root / "labels.csv", root / "<u>run", epochs=2, report=True, **TOY)
    return root / "<u>run/report.html"


def drawn(page):
    return page.eval_on_selector_all("canvas", "all => all.map(canvas => canvas.toDataURL())")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_names_stay_text(classifier, visit):
    page = visit(classifier)
    assert page.inner_text("h1") == "<u>run"
    for place in (
        "#scores .xtick text",
        "#scores .ytick text",
        ".map .annotation-text",
        "[data-group]",
    ):
        assert sorted(page.locator(place).all_text_contents()) == sorted(NAMES)
    assert page.locator("[data-figure]").count() == page.locator(".js-plotly-plot").count() == 5
    page.evaluate(
        "Plotly.Fx.hover(document.querySelector('.map'), [{curveNumber: 3, pointNumber: 0}])"
    )
    name, label = page.locator(".map .hovertext .line").all_text_contents()
    assert name.startswith("<i>") and name.endswith("&lt;.npy") and label == sorted(NAMES)[3]
    assert page.locator("main u, img[src=x]").count() == 0
    policy = page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert policy.startswith("default-src 'none'; script-src 'sha256-")


def test_picking_and_turning_on_a_phone(classifier, visit):
    page = visit(classifier, width=360)
    assert fits(page)
    page.click("[data-group='1']")
    assert page.evaluate("document.querySelector('.map').data.map(t => t.opacity)")[:2] == [0.1, 1]
    first = drawn(page)
    page.click("[data-cloud='1']")
    assert page.text_content("#viewed") == page.text_content("[data-cloud='1'] .caption")
    assert (second := drawn(page)) != first
    page.drag_and_drop("canvas", "canvas", target_position={"x": 20, "y": 20})
    page.evaluate("new Promise(requestAnimationFrame)")
    assert drawn(page) != second


def test_parts_against_the_truth(tmp_path, visit):
    for kind in "ball", "rod":
        for seed in range(6):
            points = cloud(kind, seed)
            save(tmp_path / f"data/{kind}/{seed}.xyz", np.c_[points, 5 + (points[:, 2] > 0)])
    settings = TOY | {"task": "segment", "head_width": 32, "epochs": 1, "report": True}
    scores = pointel.train(tmp_path / "data", tmp_path / "run", **settings).metrics["test"]
    page = visit(tmp_path / "run/report.html", width=360)
    assert fits(page) and len(set(drawn(page))) == 3
    assert f"{scores['instance_miou']:.1%}" in page.inner_text(".headlines")
    for name, iou in (scores["per_part_iou"] | scores["per_category_miou"]).items():
        assert f"{name} {iou:.1%}" in " ".join(page.inner_text("#scores").split())
    worst = min(scores["per_category_miou"].values())  # each has one test shape
    assert f"mIoU {worst:.1%}" in page.inner_text("#viewed")


def test_the_page_of_matches(tmp_path, visit):
    group = [Pictured(name, 0.5, cloud(seed=seed) * 50) for seed, name in enumerate(NAMES)]
    groups = [[Pictured("bad\udcff", None, np.zeros((1, 3))), *group], [Pictured("gone", 1, None)]]
    write_matches(tmp_path / "found.html", "<b>Like</b>", groups)
    page = visit(tmp_path / "found.html", width=360)
    assert fits(page) and page.inner_text("h1") == "<b>Like</b>"
    assert page.locator("small").all_text_contents() == [r"bad\udcff", *NAMES, "gone"]
    assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)") == [192] * 8
