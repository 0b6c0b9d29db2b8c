"""The C# client, built once for netstandard2.1, on .NET and on Mono, which Unity is built on."""

import os
import shutil
import subprocess
from datetime import UTC, datetime

import platformdirs
import pytest

from rankband import event
from rankband.testing import Service
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.local.programs import install_from_conda_forge

from support.harness import ROOT

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

ODD = 'a/b ?&#%+"\\<é😀>'
# Later SDKs fetch the references of netstandard2.1 from NuGet, and this one carries them.
PACKAGES = ["dotnet-sdk 8.*", "mono 6.12.*"]
PREFIX = platformdirs.user_cache_path("rankband") / "csharp"
DOTNET = PREFIX / "lib/dotnet"
ENV = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "no_proxy": "127.0.0.1",
}
RUNTIME = '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}'


def run(folder, *command):
    env = os.environ | ENV | {"DOTNET_CLI_HOME": str(folder)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
async def built(tmp_path_factory):
    """A folder with the library, and the checks as a program."""
    if not (PREFIX / "installed").exists():
        await install_from_conda_forge(PACKAGES, PREFIX)
        (PREFIX / "installed").touch()
    folder = shutil.copytree(ROOT / "clients/csharp", tmp_path_factory.mktemp("csharp") / "client")
    offline = "--source", folder, "--disable-build-servers"
    run(folder, DOTNET / "dotnet", "build", "--output", "out", *offline)
    [compiler] = DOTNET.glob("sdk/*/Roslyn/bincore/csc.dll")
    [standard] = DOTNET.glob("packs/NETStandard.Library.Ref/2.1.0/ref/*/netstandard.dll")
    compiling = DOTNET / "dotnet", compiler, "-nostdlib", f"-r:{standard}", "-r:out/Rankband.dll"
    run(folder, *compiling, "-out:out/Checks.exe", ROOT / "tests/csharp/Checks.cs")
    (folder / "out/Checks.runtimeconfig.json").write_text(RUNTIME)

    example = (ROOT / "docs/csharp.md").read_text().split("```csharp\n")[1].partition("```")[0]
    stand_in = "Task<string> AskYourServerForAToken(CancellationToken cancel) => null;"
    usings = "".join(f"using System{name};" for name in ("", ".Threading", ".Threading.Tasks"))
    (folder / "example.txt").write_text(f"{usings}\n{example}\n{stand_in}")
    run(folder, *compiling, "-out:example.exe", "example.txt")
    return folder / "out"


def fill(service):
    client, played_at = service.client, datetime(2026, 8, 3, 11, 0, 0, 1, UTC)
    client.create(ODD, decimals=2, regions=["eu"], tiers=[admin.Tier(name="best", rank=1)])
    client.submit(ODD, event("ada", 2**63 - 1, region="eu", played_at=played_at))
    client.submit_many(ODD, [event(ODD, 2**53 + 1), event("..", 2**53), event(" ", -(2**63))])
    ada = pb.Profile(
        player_id="ada", display_name="Ada \u2028\x01\0\r\n\uffff\ufffe<b>😀", friend_ids=[".."]
    )
    client.put_profiles([ada])
    client.create("many")
    client.submit_many("many", [event(f"p{number}", number) for number in range(30)])
    laps = admin.Leaderboard(id="laps", decimals=3, public=True)
    laps.score_format = admin.SCORE_FORMAT_DURATION
    client.call(admin.CreateLeaderboardRequest(leaderboard=laps))
    league = admin.League(divisions=["bronze", "silver"], cohort_size=2, promote=1)
    client.create("ladder", periods=["weekly"], league=league)
    client.submit_many("ladder", [event("ada", 30), event("bo", 20)])
    service.advance(days=7)
    client.join("ladder", "ada")


@pytest.mark.parametrize("runtime", [DOTNET / "dotnet", PREFIX / "bin/mono"], ids=["net", "mono"])
def test_a_device_reads_with_its_token(built, runtime):
    with Service("2026-08-03 12:00") as service:
        ended = service.client.player_token("ada").token
        fill(service)
        token = service.client.player_token("ada").token
        assert run(built, runtime, "Checks.exe", service.url, token, ended) == "all checks passed\n"
