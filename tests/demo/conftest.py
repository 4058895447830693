"""One run of `mfg-ops demo` from an installed wheel, which the tests of this directory share."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import REPOSITORY_ROOT, build_environment, run_command


def install_wheel(target_directory):
    arguments = ["--quiet", "--no-deps", "--no-build-isolation", "--target", target_directory, REPOSITORY_ROOT]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *arguments], check=True)


def read_until_serving(process):
    output = ""
    for line in process.stdout:
        output += line
        if "Ctrl-C" in line:
            return output
    pytest.fail(f"The demo exited before it served. Its output was:\n{output}")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The serving demo. test_demo_command.py stops it, so any other module must sort before that one."""
    package_directory = tmp_path_factory.mktemp("packages")
    install_wheel(package_directory)
    directory = tmp_path_factory.mktemp("demo") / "my plant"
    directory.mkdir()
    plant_directory = directory / ".mfg-ops/mfg-ops-demo"
    process = subprocess.Popen(
        [sys.executable, "-m", "mfg_ops", "demo"],
        cwd=directory,
        env=build_environment(PYTHONPATH=str(package_directory)),
        stdout=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        output = read_until_serving(process)
        yield SimpleNamespace(process=process, output=output, directory=directory, plant_directory=plant_directory)
    finally:
        process.kill()
        run_command(directory, "down", MFG_OPS_HOME=str(plant_directory / ".mfg-ops"))
