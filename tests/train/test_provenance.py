"""What the shipped bundles record of their making, and what a fine-tune inherits."""

import dataclasses
import json
import re

import pytest

from sanlite import Detector
from sanlite.model.bundle import open_bundle, open_finder
from sanlite.train.loop import train
from sanlite.train.pipeline import load_steps
from sanlite.train.provenance import RESEARCH, provenance
from sanlite.train.recipe import load_recipe

MADE_BY = {"san": "finish", "san-tiny": "finish", "finder": "finish"}
MADE_BY |= {"san-open": "san-open", "finder-open": "san-open"}


def texts(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize("name", MADE_BY)
def test_a_shipped_model_is_what_its_recipe_trains(name):
    meta = open_bundle(name).meta
    (step,) = (step for step in load_steps(load_recipe(MADE_BY[name])) if step.name == name)
    recipe, recorded = json.loads(json.dumps(dataclasses.asdict(step))), meta["training"]["recipe"]
    assert re.fullmatch("[0-9a-f]{12}", meta["training"]["commit"])
    assert step.bundle == {key: meta[key] for key in step.bundle}
    for table in (recipe, recorded):
        table["options"].pop("readout", None)  # it is fitted to the finished weights
        table["options"].setdefault("size", 128)  # a run takes it from its start
    assert {key: recipe[key] for key in recorded if key != "bundle"} | {
        "bundle": recorded["bundle"]
    } == recorded


@pytest.mark.parametrize("name", ["san-open", "finder-open"])
def test_nothing_but_open_data_went_into_the_open_models(name):
    meta = open_bundle(name).meta
    training, recipe = meta["training"], meta["training"]["recipe"]
    assert meta["licence"] == "Apache-2.0" and training["start"] is None and not recipe["start"]
    assert meta.get("finder", name) == "finder-open"
    # Every other setting that holds text names data or a model.
    named = {*texts([recipe["sources"], recipe["options"], [phase["options"] for phase in recipe["phases"]]])}
    paths = named - {"square", "{runs}/finder-open"}
    assert paths and all(path.startswith("open/") for path in paths)
    for path in paths:
        terms = [terms for start, terms in training["licences"].items() if path.startswith(start)]
        assert any("CC BY" in one for one in terms)
        assert all(re.search(r"(CC BY \d\.0|Apache-2\.0)$", one) for one in terms)


def test_a_fine_tune_keeps_its_starts_licence_unless_its_data_is_for_research():
    mine, start = load_recipe({"base": "fine-tune", "sources": {"mine": ["faces"]}}), open_bundle("san-open")
    fields = provenance(mine, start)
    assert fields["licence"] == "Apache-2.0"
    assert fields["training"]["start"] == {"name": "san-open", "digest": start.digest}
    assert fields["training"]["licences"] == start.meta["training"]["licences"]
    assert (
        provenance(load_recipe("fine-tune"), start)["licence"] == RESEARCH
    )  # as shipped, it learns from WFLW
    assert provenance(mine, start, [open_bundle("finder")])["licence"] == RESEARCH
    assert provenance(mine, open_bundle("san"))["licence"] == RESEARCH


@pytest.mark.slow
def test_a_fine_tune_opens_with_its_starts_finder_or_the_one_that_it_trained_with(
    toy_data, blind_finder, tmp_path, portrait
):
    settings = [
        "start=san-open",
        "model.landmarks=68",
        "sources={a=['faces']}",
        "batch=4",
        "options.calibration=8",
    ]
    settings += ["phase=[{steps=1,rate=1e-6}]", "options.freeze_norms=true"]
    train(load_recipe("fine-tune", settings), toy_data, tmp_path / "a", "cpu")
    assert open_finder(None, open_bundle(tmp_path / "a")).name == "finder-open"
    assert open_bundle(tmp_path / "a").meta["licence"] == "Apache-2.0"
    faces, before = (Detector(model).predict(portrait) for model in (tmp_path / "a", "san-open"))
    assert abs(faces.pupils - before.pupils).max() < 1
    train(
        load_recipe("fine-tune", [*settings, f"options.finder={blind_finder}"]),
        toy_data,
        tmp_path / "b",
        "cpu",
    )
    assert len(Detector((tmp_path / "b").rename(tmp_path / "moved")).predict(portrait)) == 0
