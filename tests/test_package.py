"""The built wheel."""

import os
import zipfile

from helpers import ROOT, run_python


def test_the_wheel_runs_from_anywhere_with_nowhere_to_write(tmp_path):
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        assert {name.split("/")[0] for name in wheel.namelist() if "-info" not in name} == {
            "flappy_gym",
            "flappy_agents",
        }
    assert (site / "flappy_agents/report/templates/report.html").exists()
    assert len(list(site.glob("flappy_agents/inference/pretrained/*.safetensors"))) == 5
    # Root may write anywhere, so a file blocks each cache directory's path.
    for directory in {path.parent for path in site.rglob("*.py")}:
        (directory / "__pycache__").touch()
    variables = {"PYTHONPATH": str(site), "HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    script = """
import gymnasium, flappy_gym
print(flappy_gym.__file__, gymnasium.make("FlappyBirdPixels-v0").reset()[0].shape)
"""
    output = run_python("-c", script, cwd=tmp_path, env=os.environ | variables).stdout
    assert output == f"{site / 'flappy_gym/__init__.py'} (512, 288, 3)\n"
