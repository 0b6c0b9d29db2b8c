"""The tutorial's commands, game server and page do what it says."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from support.harness import ROOT, Command, serving

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
# As much of a document as the page uses. Each new list is printed as a line of JSON.
DOCUMENT = """
const show = (...rows) => console.log(JSON.stringify(rows.map((row) => row.textContent)));
const document = { createElement: () => ({}), getElementById: () => ({ replaceChildren: show }) };
"""


def blocks(language, text=TUTORIAL):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


@pytest.mark.timeout(60)
def test_the_tutorial(tmp_path):
    with serving("--data-dir", tmp_path / "data", "--nodes", 1) as service:
        rankband = Command(f"127.0.0.1:{service.grpc_port}")
        for command in re.findall(r"^rankband (.*)", "".join(blocks("sh")), re.M):
            printed = rankband(*shlex.split(command)).stdout
        env = {"GAME_KEY": re.search(r"rb_\S+", printed)[0]}
        [game] = blocks("python")
        (tmp_path / "game.py").write_text(game.replace(":7420", f":{service.grpc_port}"))

        def follow(session):
            for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M):
                program, *arguments = shlex.split(line)
                if program == "rankband":
                    assert shown in rankband(*arguments).stdout
                else:
                    command = [sys.executable, *arguments]
                    assert subprocess.check_output(command, cwd=tmp_path, env=env).decode() == shown

        first, *later = blocks("console")
        follow(first)
        script = re.search(r"<script>(.*)</script>", blocks("html")[0], re.S)[1]
        script = DOCUMENT + script.replace(":7421", f":{service.http_port}")
        command = ["node", "--experimental-eventsource", "--no-warnings", "--eval", script]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as page:
            try:
                lists = map(json.loads, page.stdout)
                assert next(lists) == ["ada: 50", "bo: 45", "cy: 10"]
                for session, shown in zip(later, blocks("text"), strict=True):
                    follow(session)
                    # This reads on until the page shows it.
                    assert shown.splitlines() in lists
            finally:
                page.kill()
