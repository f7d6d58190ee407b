import pickle

from tokenloom import TokenloomError
from tokenloom.project.summary import RunFailedError, RunSummary


def test_a_failed_run_survives_a_process_pool():
    summary = RunSummary([], [], ["meds[a]"], ["bins[a]"], {}, {}, {}, {}, {})
    sent = RunFailedError(summary, {"meds[a]": TokenloomError("A bad time.", "subject 7")})
    got = pickle.loads(pickle.dumps(sent))
    assert (got.summary, got.shareable, got.private) == (summary, sent.shareable, sent.private)
