"""longrein as users install it, away from its checkout."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import BIN, ROOT, Command


def build_wheel(folder):
    subprocess.run([BIN / "uv", "build", "--quiet", "--out-dir", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_module_and_recipe(tmp_path):
    modules = {str(p.relative_to(ROOT)) for top in ("train", "rollout", "rewards") for p in (ROOT / top).rglob("*.py")}
    recipes = {f"train/recipes/{path.name}" for path in (ROOT / "configs").glob("*.yaml")}
    assert modules | recipes <= set(zipfile.ZipFile(build_wheel(tmp_path)).namelist())


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains(tmp_path, source):
    venv = tmp_path / "venv"
    package = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", package], check=True)
    command = Command(venv / "bin/longrein", "train", "--config", "quickstart", "--max_steps", "2", cwd=tmp_path)
    assert command.finish(timeout=900).code == 0, command.stderr
    (summary,) = tmp_path.glob("runs/quickstart-*/summary.json")
    assert json.loads(summary.read_text())["steps"] == 2
    shutil.rmtree(venv)
