import itertools
import logging
import os
import signal
import socket
import subprocess
import sys
from functools import partial

import dagster as dg
import psutil
import pytest
from tokenloom.assets.definitions import project_definitions
from tokenloom.resources.compute import ComputeResource

from tests.cli.test_tokenize import collated, run  # noqa: F401
from tests.project.hospitals import write_project
from tests.scale.clusters import loopback
from tokenloom.config.values import parse_size
from tokenloom.support import cluster as cluster_tasks
from tokenloom.support import cluster as module
from tokenloom.support.cluster import open_cluster, using_cluster
from tokenloom.support.compute import Compute
from tokenloom.support.errors import ClusterError, TokenloomError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address():
    # In this process, so that the tests see the workers' logs.
    with loopback(2, processes=False, protocol="tcp://", silence_logs=logging.WARNING) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def nobody(monkeypatch):
    """The address of a port of ours on which nothing listens."""
    monkeypatch.setattr(module, "CONNECT_SECONDS", 0.3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


def results(address, work, tasks, scratch):
    with open_cluster(address) as cluster:
        return list(cluster.run(work, tasks, scratch))


def test_endless_tasks_are_taken_a_few_at_a_time_and_answered_in_order(address, tmp_path):
    tasks = itertools.count()
    with open_cluster(address) as cluster:
        squares = cluster.run(partial(pow, exp=2), tasks, tmp_path)
        assert list(itertools.islice(squares, 20)) == [n * n for n in range(20)]
        squares.close()
    assert next(tasks) <= 26
    assert not list(tmp_path.iterdir())


def test_errors_come_back_whole_and_stay_out_of_the_logs(address, tmp_path, caplog, capfd):
    def refuse(subject):
        raise TokenloomError("A time is missing.", subject)

    logging.getLogger("distributed").addHandler(caplog.handler)
    with pytest.raises(TokenloomError) as caught:
        results(address, refuse, ["Mrs Okafor"], tmp_path)
    with pytest.raises(ValueError, match="Okafor"):
        results(address, int, ["Mrs Okafor"], tmp_path)
    logging.getLogger("distributed").removeHandler(caplog.handler)
    assert (caught.value.shareable, caught.value.private) == ("A time is missing.", "Mrs Okafor")
    assert "Okafor" not in caplog.text + "".join(capfd.readouterr())


def test_a_worker_that_cannot_see_the_scratch_folder_says_so(address, tmp_path):
    def tasks():
        next(tmp_path.iterdir()).unlink()
        yield -1

    with pytest.raises(ClusterError, match=f"a worker cannot read {tmp_path}.*same paths"):
        results(address, abs, tasks(), tmp_path)


def test_another_version_is_refused(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_tasks, "own_version", lambda: "99")
    with pytest.raises(ClusterError, match=r"worker .* has Tokenloom .*this machine has 99"):
        results(address, abs, [1], tmp_path)


def test_an_unreachable_cluster_is_named_once_it_is_needed(nobody, tmp_path):
    with open_cluster(nobody) as cluster, pytest.raises(ClusterError, match=f"{nobody}.*reached"):
        next(cluster.run(abs, [1], tmp_path))


def test_a_cluster_without_workers_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "WORKER_SECONDS", 1)
    with loopback(0) as empty, pytest.raises(ClusterError, match=r"no workers.*dask worker"):
        results(empty.scheduler_address, abs, [1], tmp_path)


def test_a_scheduler_that_stops_midway_is_reported(tmp_path):
    with (
        loopback(1, processes=False, protocol="tcp://") as doomed,
        open_cluster(doomed.scheduler_address) as cluster,
    ):
        answers = cluster.run(abs, range(100), tmp_path)
        next(answers)
        doomed.close()
        with pytest.raises(ClusterError, match="connection was lost"):
            list(answers)


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(TokenloomError, match=r'pip install .*"distributed>='):
        open_cluster("local")


LOCAL_RUN = """
import pathlib, sys, time
from tokenloom.support.cluster import open_cluster
try:
    with open_cluster("local", 4, 10**9) as cluster:
        for _ in cluster.run(time.sleep, [0, 60, 60], pathlib.Path.cwd()):
            print(sorted(cluster._client.nthreads().values()), flush=True)
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_a_local_cluster_stays_on_loopback_and_ends_with_ctrl_c(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", LOCAL_RUN]
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    child = psutil.Popen(command, cwd=tmp_path, process_group=0, preexec_fn=restore, **pipes)
    try:
        assert child.stdout.readline() == "[1, 1]\n"  # all that 1 GB can feed
        family = [child, *child.children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    finally:
        os.killpg(child.pid, signal.SIGINT)
    # The pipes close only when every process that inherited them has ended.
    assert child.communicate(timeout=50) == ("", "")
    assert child.returncode == 130


def test_the_workers_of_a_local_cluster_switch_threads_often(tmp_path):
    with open_cluster("local", threads=1) as cluster:
        (interval,) = cluster.run(lambda _: sys.getswitchinterval(), [0], tmp_path)
    assert interval < 0.0002


def test_a_local_cluster_takes_half_of_the_budget():
    with using_cluster(Compute.within(8, 2 * 10**9), "Local") as compute:
        assert (compute.threads, compute.memory) == (5, 10**9)
    small = Compute.within(memory=9 * 10**8)
    with pytest.raises(TokenloomError, match="at least 1000MB"), using_cluster(small, "local"):
        pass


def test_sizes_are_read_as_people_type_them():
    sizes = {"1GB": 10**9, "1GiB": 2**30, "512mb": 512 * 10**6, " 1.5 G": 15 * 10**8, 2**31: 2**31}
    assert {typed: parse_size(typed) for typed in sizes} == sizes


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("memory", "8", "has no unit"),
        ("memory", "1,5GB", "is not a size"),
        ("memory", "-1GB", "is not a size"),
        ("memory", "50MB", "at least 500MB"),
        ("cluster", "locl", "is not a cluster"),
        ("cluster", "", "is not a cluster"),
    ],
)
def test_mistakes_are_explained(run, tmp_path, option, value, message):  # noqa: F811
    write_project(tmp_path)
    for command in (["tokenize", "-p", tmp_path / "data/a"], ["run", "--project", tmp_path]):
        code, _, errors = run(*command, f"--{option}={value}")
        assert code != 0
        assert message in errors
    with pytest.raises(TokenloomError, match=rf"line 2, compute\.{option}: .*{message}"):
        write_project(tmp_path, compute={option: value})


def test_a_command_warns_only_if_the_cluster_was_idle(run, address, nobody, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(collated(tmp_path / "events"))
    code, _, errors = run("export-meds", "-p", ".", "-o", "../meds", "--cluster", nobody)
    assert code == 0
    assert "no tasks for a cluster" in errors
    code, _, errors = run("tokenize", "-p", ".", "--cluster", nobody)
    assert code == 1
    assert nobody in errors
    monkeypatch.setattr(module, "CONNECT_SECONDS", 5)
    code, _, errors = run("tokenize", "-p", ".", "--cluster", address, "--memory", "1GB")
    assert code == 0
    assert "cluster" not in errors


def test_assets_use_the_compute_resource(address, nobody, tmp_path, monkeypatch):
    write_project(tmp_path, compute={"cluster": nobody, "memory": "1GiB"})

    def learn(compute=None, **options):
        definitions = project_definitions(tmp_path, compute)
        definitions.resolve_job_def("ingest_dataset").execute_in_process(partition_key="a")
        job = definitions.resolve_job_def("learn_tokenizer")
        return job.execute_in_process(partition_key="a", **options).success

    with pytest.raises(dg.Failure, match=nobody):
        learn()
    monkeypatch.setattr(module, "CONNECT_SECONDS", 5)
    launchpad = {"resources": {"tokenloom_compute": {"config": {"cluster": address}}}}
    assert learn(run_config=launchpad)
    with pytest.raises(dg.DagsterResourceFunctionError) as caught:
        learn(ComputeResource(memory="8"))
    assert "has no unit" in str(caught.value.user_exception)
