"""The examples of each released manual still run. One that a newer manual also has runs only there."""

import re
import textwrap
from pathlib import Path

import pytest

from sanlite.train.recipe import load_recipe
from tests.release.record import RELEASES
from tests.test_manual import FENCE, PAGES, belongings, blocks, commands, desk, run_command  # noqa: F401

#: They take hours, so a release's own tests only loaded them too.
LONG_RECIPES = {"pipeline", "san-paper-pipeline"}


def steps(language, text):
    """A block as the parts that run one by one: sanlite's commands, or all its text."""
    if language == "sh":
        return [tuple(words) for words in commands(text) if "sanlite" in words]
    return [text]


def pages():
    """Each released page that has steps of its own, as (language, mark, step, whether it is its own)."""
    seen = {step for page in PAGES for language, _, text in blocks(page) for step in steps(language, text)}
    for examples in sorted(RELEASES.glob("*/examples.md"), reverse=True):
        _, *parts = re.split(r"^<!-- (.+) -->$", examples.read_text("utf-8"), flags=re.MULTILINE)
        for name, source in zip(parts[::2], parts[1::2], strict=True):
            page = []
            for fence, text in FENCE.findall(source):
                language, _, mark = fence.partition(" ")
                for step in steps(language, textwrap.dedent(text)) if language != "text" else ():
                    page.append((language, mark, step, step not in seen))
                    seen.add(step)
            while page and not page[-1][-1]:
                page.pop()
            if page:
                yield pytest.param(page, id=f"{examples.parent.name}/{name}")


def is_needed(command, later):
    """Whether a later step reads what this command writes."""
    out = command[command.index("--out") + 1] if "--out" in command else None
    return out and any(out in str(step) or language == "json" for language, _, step, _ in later)


@pytest.mark.slow
@pytest.mark.usefixtures("desk")
@pytest.mark.parametrize("page", list(pages()))
def test_the_examples_run(page):
    namespace = {"__name__": "__main__"}
    for index, (language, mark, step, own) in enumerate(page):
        if language == "sh":
            wanted = (own or is_needed(step, page[index + 1 :])) and not LONG_RECIPES & set(step)
            export = ["--set=export=false"] if step[1] == "train" else []
            run_command([*step, *export], mark, wanted and not mark)
        elif language == "python" and not mark:
            exec(step, namespace)
        elif language == "toml":
            named = re.match(r"# (\S+\.toml)", step)
            path = Path(named[1] if named else "unnamed.toml")
            path.write_text(step, encoding="utf-8")
            load_recipe(path)
        elif language == "json":
            keys = re.compile(r'"(\w+)":')
            written = [path.read_text().splitlines()[0] for path in Path().glob("*.jsonl")]
            assert any(set(keys.findall(step)) <= set(keys.findall(line)) for line in written), step
