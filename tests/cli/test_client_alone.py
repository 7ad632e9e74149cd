"""evalbook-client, built and installed with nothing of the server."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from evalbook.cli import DATABASE_COMMANDS, admin

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]


def install(source, folder):
    """Gives a function that runs the installed command."""
    subprocess.run([*PIP, "install", *ALONE, "--target", folder / "installed", source], check=True)
    # A bare interpreter that borrows the dependencies, but does not know the checkout.
    venv.create(folder / "bare", symlinks=True)
    path = os.pathsep.join([str(folder / "installed"), sysconfig.get_path("purelib")])

    def evalbook(*arguments):
        command = [folder / "bare/bin/python", folder / "installed/bin/evalbook", *arguments]
        environment = {**os.environ, "PYTHONPATH": path}
        return subprocess.run(
            command, env=environment, cwd=folder, capture_output=True, text=True, timeout=60
        )

    return evalbook


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (folder / "a.csv").write_text("actual,predicted\n1,2\n")
    subprocess.run([*PIP, "wheel", *ALONE, "--wheel-dir", folder, ROOT / "client"], check=True)
    return install(next(folder.glob("*.whl")), folder)


def test_commands_that_speak_http_work(from_wheel, client):
    client.log("ridge", actual=[1, 2], predicted=[1, 3])
    for command in (["runs"], ["show", "ridge"], ["alias", "best", "ridge"], ["leaderboard"]):
        assert "ridge" in from_wheel(*command).stdout
    assert from_wheel("gate", "ridge", "--max", "mae=0.1").returncode == 1


@pytest.mark.parametrize(
    "command",
    ["serve --demo", "token create ci --role write", "log a.csv", "show a.csv", "export out", "import ."],
)
def test_other_commands_name_the_fix(from_wheel, client, command):
    done = from_wheel(*command.split())
    assert done.returncode == 2
    assert "pip uninstall evalbook-client" in done.stderr


def test_every_database_command_has_a_stand_in():
    assert set(DATABASE_COMMANDS) == {command.name for command in admin.COMMANDS}


def test_it_installs_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    evalbook = install(f"git+{ROOT.as_uri()}#subdirectory=client", tmp_path)
    assert "leaderboard" in evalbook("--help").stdout
    assert not (tmp_path / "installed/evalbook/server").exists()
