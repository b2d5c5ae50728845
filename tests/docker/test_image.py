"""The image's install and entry commands, run natively with a folder for its file system."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.brokers import free_ports, variables
from tests.support.installation import (
    PACKAGES,
    commit_working_tree,
    copy,
    lend_compiled_code,
    link_dependencies,
)

_ROOTED = re.compile(r"(?<![\w/.:])/(?=src|wheels|opt|usr/share|data|models)")
_PATIENCE_SECONDS = 600
_IMPORT_ALL = f"""
import importlib, pkgutil
for package in map(importlib.import_module, {PACKAGES}):
    print(package.__file__)
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        # These are loaded only with the extra protobuf.
        if not module.name.startswith("flows.codecs.schemas.proto"):
            importlib.import_module(module.name)
"""


class NativeImage:
    def __init__(self, root, dockerfile, context):
        self.root, self.moved = root, {}
        self.steps = re.findall(r"^([A-Z]+) (.*)", dockerfile.replace("\\\n", ""), re.MULTILINE)
        self.environment = {name: os.environ[name] for name in os.environ if "PYTHON" not in name}
        prefix = {"base": root / "opt/boltzflow"}
        self.site_packages = Path(sysconfig.get_path("purelib", "venv", prefix))
        self.site_packages.mkdir(parents=True)
        link_dependencies(root / "dependencies")
        (self.site_packages / "dependencies.pth").write_text(str(root / "dependencies"))
        for step, text in self.steps:
            if step == "COPY" and not text.startswith("--from"):
                *sources, target = self.native(text).split()
                for source in sources:
                    copy(context / source, Path(target, source if target[-1] == "/" else ""))
        # The other RUN is for the system: a library, the user and its folders.
        install, _ = self.given("RUN")
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        subprocess.run(
            self.native(install), shell=True, check=True, env=os.environ | {"PATH": path}
        )
        self.home = Path(self.native(*self.given("WORKDIR")))
        self.home.mkdir()
        name, _, value = self.native(*self.given("ENV")).partition("=")
        self.environment[name] = os.path.expandvars(value)
        self.entry = json.loads(*self.given("ENTRYPOINT"))

    def given(self, step):
        return [text for name, text in self.steps if name == step]

    def native(self, text):
        for inside, outside in self.moved.items():
            text = text.replace(inside, outside)
        return _ROOTED.sub(f"{self.root}/", text)

    @contextmanager
    def started(self, command, environment=None):
        given = {name: self.native(value) for name, value in (environment or {}).items()}
        with subprocess.Popen(
            list(map(self.native, command)),
            cwd=self.home,
            env=self.environment | given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def output(self, command, environment=None):
        with self.started(command, environment) as process:
            out, errors = process.communicate(timeout=_PATIENCE_SECONDS)
        assert process.returncode == 0, errors
        return out


def contents(site_packages):
    files = (file for name in PACKAGES for file in (site_packages / name).rglob("*"))
    return {
        file.relative_to(site_packages): file.read_bytes()
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
    }


def wait_for(pattern, url, *processes):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        for process in processes:
            assert process.poll() is None, process.stderr.read()
        with suppress(OSError), urlopen(url) as reply:
            if re.search(pattern, reply.read().decode(), re.MULTILINE):
                return
        time.sleep(1)
    raise AssertionError(f"{url} never showed {pattern}")


@pytest.fixture
def repository(tmp_path):
    commit_working_tree(tmp_path / "repository")
    return tmp_path / "repository"


@pytest.fixture
def image(docker, repository, tmp_path):
    return NativeImage(tmp_path / "image", (docker / "Dockerfile").read_text(), repository)


def test_the_image_holds_every_file_and_all_that_they_import(image, repository):
    assert int(*image.given("USER")) > 0
    assert contents(image.site_packages) == contents(repository)
    assert image.output(["python", "-c", _IMPORT_ALL]).startswith(str(image.site_packages))
    assert "backtest" in image.output([*image.entry, "--help"])


@pytest.mark.slow
def test_an_installed_copy_runs_the_demo_and_the_services(
    image, repository, compose, kafka, topics, tmp_path
):
    # With the same files as from the wheel, one run of the demo serves for both.
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run([*install, "-t", tmp_path / "git", f"git+{repository.as_uri()}"], check=True)
    assert contents(tmp_path / "git") == contents(image.site_packages)
    lend_compiled_code(image.site_packages)
    assert re.search(r"boltzflow +cost +[\d,]+ +\(.*% less\)", image.output([*image.entry, "demo"]))

    services = compose()
    metrics, page = (f"127.0.0.1:{port}" for port in free_ports(2))
    image.moved = {"0.0.0.0:9464": metrics, "127.0.0.1:9464": metrics, "0.0.0.0:8765": page}

    def service(name):
        environment = services[name]["environment"]
        assert "BOLTZFLOW_KAFKA_BOOTSTRAP_SERVERS" in environment
        return [*image.entry, *services[name]["command"]], environment | variables(kafka, topics)

    image.output(*service("train"))
    with ExitStack() as stack:
        job = stack.enter_context(image.started(*service("job")))
        wait_for(r'"partitions":\[0', f"http://{metrics}/health", job)
        image.output(services["job"]["healthcheck"]["test"][1:])
        others = [
            stack.enter_context(image.started(*service(name))) for name in ("replay", "monitor")
        ]
        wait_for(
            r'^boltzflow_labels_total.*"matched".* [1-9]', f"http://{metrics}/metrics", job, *others
        )
        wait_for(r"Label coverage</dt><dd>[1-9]", f"http://{page}", job, *others)
        for process in (job, others[1]):
            process.terminate()
            assert process.wait(_PATIENCE_SECONDS) == 0
        assert all("message" in json.loads(line) for line in job.stderr)
    assert (image.home / "state" / "job.json").exists()
