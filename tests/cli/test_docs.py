"""The examples in the docs run as written."""

import asyncio
import contextlib
import re
import shlex
import subprocess
import sys

import pytest
import redis

from support.harness import ROOT
from support.servers import PASSWORD


def test_the_readme_session(rankband, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "matches.csv").write_text("name,points\ncy,1\n")
    session = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]

    def without_times(text):
        return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "", text)

    steps = re.findall(r"^\$ rankband (.*)\n((?:[^$].*\n)*)", session, re.M)
    assert len(steps) > 3
    for command, shown in steps:
        assert without_times(shown) in without_times(rankband(*shlex.split(command)).stdout)


def test_the_python_example(rankband):
    rankband("create", "example")
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)[1]
    key = rankband.json("keys", "create", "--role", "write")["secret"]
    env = {"RANKBAND_ADDRESS": rankband.address, "RANKBAND_KEY": key}
    command = [sys.executable, "-c", code.replace('"wins"', '"example"')]
    assert subprocess.check_output(command, env=env, text=True) == "1\n"


RECIPES = (ROOT / "docs/recipes.md").read_text()
START, *CODE = re.findall(r"```python\n(.*?)```", RECIPES, re.S)


@pytest.mark.parametrize(
    ("code", "printed"),
    list(zip(CODE, re.findall(r"```text\n(.*?)```", RECIPES, re.S), strict=True)),
    ids=re.findall(r"^## (.*)", RECIPES, re.M),
)
async def test_a_recipe_prints_what_the_page_says(rankband, servers, tmp_path, code, printed):
    url = f"redis://:{PASSWORD}@{(await servers.shared('node')).address}"
    with redis.Redis.from_url(url) as old:
        old.zadd("old-scores", {f"player {n}": n for n in range(2_500)})
    key = rankband.json("keys", "create", "--role", "admin")["secret"]
    env = {"RANKBAND_ADDRESS": rankband.address, "RANKBAND_KEY": key, "OLD_REDIS_URL": url}
    command = [sys.executable, "-c", START + code]
    assert await asyncio.to_thread(subprocess.check_output, command, env=env, text=True) == printed
    if code is CODE[0]:
        check_the_racing_session(rankband, tmp_path)


def check_the_racing_session(rankband, folder):
    session = re.search(r"```console\n(.*?)```", RECIPES, re.S)[1]
    (_, rows), *steps = re.findall(r"^\$ \w+ (.*)\n((?:[^$].*\n)*)", session, re.M)
    (folder / "race.csv").write_text(rows)
    assert steps
    with contextlib.chdir(folder):
        for command, shown in steps:
            assert shown in rankband(*shlex.split(command)).output
