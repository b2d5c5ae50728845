"""The image's install and entry commands, run natively with a folder for its file system."""

import json
import platform
import re
import stat
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from confluent_kafka import Producer
from llvmlite.binding import get_host_cpu_features

from producers.kafka.topics import create_topics
from tests.support.brokers import free_ports, variables
from tests.support.installation import PACKAGES, commit_working_tree
from tests.support.native_image import PATIENCE_SECONDS, NativeImage
from tests.support.their_topics import TheirTopics, xgboost_model
from tests.support.traffic import as_payments, tidy_stream

_WORKED = r"[1-9][\d,]+ decisions, [1-9][\d,]+ outcomes"
_COUNT_COMPILATIONS = """
from numba.core import event

class Counter(event.Listener):
    def on_start(self, event):
        with open({log!r}, "a") as log:
            print(event.data["dispatcher"].py_func.__qualname__, event.data["args"], file=log)

    def on_end(self, event):
        pass

event.register("numba:compile", Counter())
"""
_IMPORT_ALL = f"""
import importlib, pkgutil
for package in map(importlib.import_module, {PACKAGES}):
    print(package.__file__)
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        # These are loaded only with the extra protobuf.
        if not module.name.startswith("flows.codecs.schemas.proto"):
            importlib.import_module(module.name)
"""


def contents(site_packages):
    files = (file for name in PACKAGES for file in (site_packages / name).rglob("*"))
    return {
        file.relative_to(site_packages): file.read_bytes()
        for file in files
        if file.is_file() and not {"__pycache__", "portable"} & {*file.parts}
    }


def wait_for(pattern, url, *processes):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        for process in processes:
            assert process.poll() is None, process.stderr.read()
        with suppress(OSError), urlopen(url) as reply:
            if re.search(pattern, reply.read().decode(), re.MULTILINE):
                return
        time.sleep(1)
    raise AssertionError(f"{url} never showed {pattern}")


def compilations(image):
    """Since the last call."""
    found = (log := image.root / "compilations").read_text().splitlines()
    log.write_text("")
    return found


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    commit_working_tree(folder := tmp_path_factory.mktemp("repository"))
    return folder


@pytest.fixture(scope="module")
def whole_build(repository, tmp_path_factory):
    image = NativeImage(tmp_path_factory.mktemp("image"), repository)
    image.build(image.install, image.trim, image.precompile)
    counter = _COUNT_COMPILATIONS.format(log=str(image.root / "compilations"))
    (image.site_packages / "sitecustomize.py").write_text(counter)
    image.make_read_only()
    yield image
    subprocess.run(["chmod", "-R", "u+w", image.root], check=True)


@pytest.fixture
def built(whole_build):
    (whole_build.root / "compilations").write_text("")
    return whole_build


def test_the_image_holds_every_file_and_all_that_they_import(repository, tmp_path):
    image = NativeImage(tmp_path, repository)
    image.build_with_borrowed()
    assert int(*image.given("USER")) > 0
    assert contents(image.site_packages) == contents(repository)
    assert image.output(["python", "-c", _IMPORT_ALL]).startswith(str(image.site_packages))
    assert "backtest" in image.output([*image.entry, "--help"])


@pytest.mark.slow
def test_it_is_under_650_megabytes_which_any_user_can_read(built):
    files = [path.lstat() for path in (built.root / "opt").rglob("*")]
    assert sum(file.st_size for file in files) < 650e6
    assert all(file.st_mode & stat.S_IROTH for file in files)


@pytest.mark.slow
def test_an_installed_copy_runs_the_demo_and_the_services(
    built, repository, compose, kafka, topics, tmp_path
):
    image = built
    # With the same files as from the wheel, one run of the demo serves for both.
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run([*install, "-t", tmp_path / "git", f"git+{repository.as_uri()}"], check=True)
    assert contents(tmp_path / "git") == contents(image.site_packages)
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
            assert process.wait(PATIENCE_SECONDS) == 0
        assert all("message" in json.loads(line) for line in job.stderr)
    assert (image.home / "state" / "job.json").exists()
    assert compilations(image) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "partitions", "remote"),
    [
        ("--retrain --max-fpr 0.05", "3", True),
        ("--sharing none --feedback chargeback --mature-after 1d --holdout 0.1", "1", False),
    ],
)
def test_a_job_compiles_nothing_at_its_start_or_restart(
    built, kafka, topics, object_store, tmp_path, flags, partitions, remote
):
    flights, models = "/usr/share/boltzflow/flights-train.parquet", tmp_path / "m"
    settings = variables(kafka, topics) | object_store.variables
    settings |= {"BOLTZFLOW_MODELS_PATH": str(models), "BOLTZFLOW_TOPICS_PARTITIONS": partitions}
    state = ["--state", object_store.new_url() if remote else tmp_path / "state"]
    built.output([*built.entry, "train", flights, "--out", models, "--tree-share", 0.02])
    built.output([*built.entry, "replay", flights], settings)
    built.output([*built.entry, "check", *state], settings)
    for _ in range(2):
        said = built.output([*built.entry, "run", "--until-end", *state, *flags.split()], settings)
        assert re.search(_WORKED, said)
    built.output([*built.entry, "state", "inspect", *state], settings)
    assert "not running" in built.output([*built.entry, "stop", *state], settings)
    assert compilations(built) == []


@pytest.mark.slow
def test_a_job_with_avro_topics_and_an_xgboost_model_compiles_nothing(
    built, kafka, topics, registry, tmp_path
):
    create_topics(kafka, [topics.events, topics.labels], 2)
    job = SimpleNamespace(kafka=kafka, topics=topics, folder=tmp_path, variables={})
    theirs = TheirTopics(job, registry)
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    for message in as_payments(tidy_stream(500, features=True)):
        producer.produce(*theirs.record(message))
    assert producer.flush(60) == 0
    settings = variables(kafka, topics) | job.variables
    flags = "--models", xgboost_model(tmp_path / "m"), "--state", tmp_path / "state"
    assert re.search(_WORKED, built.output([*built.entry, "run", "--until-end", *flags], settings))
    built.output([*built.entry, "swap", xgboost_model(tmp_path / "n", 1), *flags[2:]], settings)
    assert compilations(built) == []


_DECIDE = """
import sys, boltzflow
engine = boltzflow.Engine(learner=sys.argv[1], feedback=sys.argv[2], seed=1)
answer = engine.cost if sys.argv[2] == "bandit" else engine.learn
for id in range(300):
    print(engine.decide(id, scores=[id % 10 / 10], time=1_700_000_000_000 + id).probabilities)
    answer(id, id % 3 % 2, time=1_700_000_000_000 + id)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_other_processors_find_their_code_and_decide_alike(built):
    command = ["python", "-c", _DECIDE, "adaptive", "full"]
    expected, features = built.output(command), get_host_cpu_features().flatten()
    for name, lacking in [("haswell", "avx512"), ("nehalem", "avx|fma|f16c")]:
        fewer = re.sub(rf"\+(?={lacking})", "-", features)
        processor = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": fewer}
        assert built.output(command, processor) == expected
    assert compilations(built) == []


@pytest.mark.slow
def test_another_learner_compiles_once_into_the_home_folder(built):
    for compiles in (True, False):
        built.output(["python", "-c", _DECIDE, "exp4s", "bandit"])
        assert bool(compilations(built)) == compiles
    assert list(built.home.rglob("exp4s.*.nbc"))


@pytest.mark.slow
def test_the_advice_on_what_is_left_out_works(built, repository, tmp_path):
    commands = [
        [*built.entry, "simulate", "rps", "--no-refitted", "--out", tmp_path / "rps"],
        [*built.entry, "ember", "generate", "--records", 50, "--out", tmp_path / "raw"],
    ]
    advice = r"error: this command needs \S+: build the image with --build-arg PACKAGES=(\S+)\n"
    packages = [re.fullmatch(advice, built.error(command))[1] for command in commands]
    (tmp_path / "larger").mkdir()
    larger = NativeImage(tmp_path / "larger", repository)
    larger.build(larger.install, larger.trim, PACKAGES=" ".join([*packages, "boltzflow[protobuf]"]))
    for command in commands:
        larger.output(command)
    larger.output(["python", "-c", "import flows.codecs.schemas.protobuf, grpc_tools"])


@pytest.mark.slow
def test_a_wheel_takes_the_portable_builds_and_not_this_machines(tmp_path):
    commit_working_tree(source := tmp_path / "source")
    builds = [f"learners/engine/{folder}/clock.nbc" for folder in ("portable", "__pycache__")]
    for name in builds:
        (source / name).parent.mkdir()
        (source / name).touch()
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, source], check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert [name for name in wheel.namelist() if name.endswith(".nbc")] == builds[:1]
