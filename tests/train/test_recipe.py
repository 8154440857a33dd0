import pytest

from sanlite.errors import InputError
from sanlite.train.loop import TASKS
from sanlite.train.recipe import RECIPES, load_recipe, scaled


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_shipped_recipes_load_and_name_no_test_set(name):
    recipe = load_recipe(name)
    assert recipe.task in TASKS
    assert not any(
        word in str(recipe)
        for word in ("testset", "300w/ibug", "scenes/test", "faces/test", "eyes/test", "bioid")
    )


def test_a_recipe_nested_too_deeply_is_named(tmp_path):
    (tmp_path / "deep.toml").write_text("a = " + "[" * 2000 + "]" * 2000)
    with pytest.raises(InputError, match="not UTF-8 TOML"):
        load_recipe(tmp_path / "deep.toml")


def test_a_file_builds_on_its_base_but_brings_its_own_data(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(
        '\ufeffbase = "san"\r\n[model]\r\nlandmarks = 5\r\n[sources]\r\nmine = ["a"]\r\n'.encode()
    )
    recipe = scaled(load_recipe(path, ["phase.0.steps=50", "options.finder=some/folder"]), 0.1)
    assert recipe.model == {**load_recipe("san").model, "landmarks": 5}
    assert recipe.sources == {"mine": ["a"]}
    assert (recipe.phases[0].steps, recipe.options["finder"]) == (5, "some/folder")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("bacth=3", "unknown setting 'bacth'"),
        ("batch=many", "got 'many', which is not a whole number"),
        ('batch="8"', "got '8', which is not a whole number"),
        ("batch=8.5", "got 8.5, which is not a whole number"),
        ("batch=1", "batch must be at least 2, got 1$"),
        ("batch", "KEY=VALUE"),
        ("phase.9.steps=1", "no place"),
        ("phase.0.steps=0", "steps must be a whole number of at least 1"),
        ("phase=[{steps=1}]", "rate is missing"),
        ("phase={steps=1,rate=1}", "double brackets"),
        ("phase=[3]", "phase must be a table"),
        ("phase.0.rate=-1", "rate must be a number above 0"),
        ("phase.0.schedule=step", "one of cosine, linear"),
        ("phase.0.mix.wild=nan", "mix.wild must be a number"),
        ("betas=[0.9]", "two numbers below 1"),
        ("sources.wild=wild", "sources.wild must be a list"),
        ("sources.wild=[]", "at least one path"),
        ("export=1", "true or false"),
        ("bundle.made=2020-01-01", "in quotes"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("san-tiny", [override])


def test_bases_that_run_in_a_circle_are_named(tmp_path):
    (tmp_path / "a.toml").write_text('base = "b.toml"')
    (tmp_path / "b.toml").write_text('base = "a.toml"')
    with pytest.raises(InputError, match=r"a\.toml: a recipe cannot be its own base"):
        load_recipe(tmp_path / "a.toml")
