import pytest

from tokenloom.io.jobs import Job
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "source.csv").write_text("a")
    return path


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def write(job, meanwhile=lambda scratch: None):
    """Run a job that writes one file. Gives what its scratch folder held at the start."""
    with job.run(Compute()) as (staging, compute):
        found = names(compute.scratch)
        (compute.scratch / "shard").touch()
        staging.path("result").touch()
        meanwhile(compute.scratch)
    return found


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("key", [None, {"n_bins": 10}])
def test_a_job_leaves_only_its_files(tmp_path, source, key):
    write(Job(tmp_path / "out", lambda: [source], resume_key=key))
    assert names(tmp_path / "out") == ["result"]


@pytest.mark.parametrize("change", ["grown", "added", "removed"])
def test_a_job_whose_sources_change_writes_nothing(tmp_path, source, change):
    changes = {
        "grown": lambda _: source.write_text("ab"),
        "added": lambda _: source.with_name("more.csv").touch(),
        "removed": lambda _: source.unlink(),
    }
    with pytest.raises(TokenloomError, match=r"\.csv changed while it was being read"):
        write(Job(tmp_path / "out", lambda: tmp_path.glob("*.csv")), changes[change])
    assert names(tmp_path / "out") == []


def test_a_changed_source_is_reported_in_place_of_the_error_it_caused(tmp_path, source):
    def misread(_):
        source.write_text("a,")
        raise TokenloomError("a row is cut short")

    with pytest.raises(TokenloomError, match="changed while"):
        write(Job(tmp_path / "out", lambda: [source]), misread)


@pytest.mark.parametrize(
    ("first", "second", "text", "reused"),
    [(1, 1, None, ["shard"]), (1, 2, None, []), (1, 1, "ab", []), (None, None, None, [])],
)
def test_only_an_identical_job_resumes(tmp_path, source, first, second, text, reused):
    with pytest.raises(KeyboardInterrupt):
        write(Job(tmp_path / "out", lambda: [source], resume_key=first), interrupt)
    if text:
        source.write_text(text)
    assert write(Job(tmp_path / "out", lambda: [source], resume_key=second)) == reused
    assert names(tmp_path / "out") == ["result"]
