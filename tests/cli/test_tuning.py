import os
import platform
import subprocess
import sys

import pytest

from tokenloom.cli.tuning import avx512_names, sorts_slowly, tune

LINUX = "processor\t: 0\nvendor_id\t: {}\ncpu family\t: {}\nmodel\t\t: 17\n"


@pytest.mark.parametrize(
    ("processor", "is_slow"),
    [
        (LINUX.format("AuthenticAMD", 25), True),
        (LINUX.format("AuthenticAMD", 26), False),
        (LINUX.format("GenuineIntel", 6), False),
        ("AMD64 Family 25 Model 97 Stepping 2, AuthenticAMD", True),
        ("", False),
    ],
)
def test_only_the_processors_with_a_slow_sort_lose_avx512(processor, is_slow):
    assert sorts_slowly(processor) == is_slow


@pytest.mark.skipif(platform.machine() not in {"x86_64", "AMD64"}, reason="AVX-512 is x86's")
def test_numpy_knows_the_names_and_drops_those_features():
    code = "import numpy; print(numpy.show_config('dicts')['SIMD Extensions'].get('found'))"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code],
        env={**os.environ, "NPY_DISABLE_CPU_FEATURES": avx512_names()},
        capture_output=True,
        text=True,
        check=True,
    )
    assert [name for name in avx512_names().split() if name in done.stdout] == []


@pytest.fixture
def untuned():
    usual = sys.getswitchinterval()
    yield
    sys.setswitchinterval(usual)


def test_a_command_switches_threads_often(monkeypatch, untuned):
    monkeypatch.setattr(os, "environ", {})
    sys.setswitchinterval(0.005)
    tune()
    assert sys.getswitchinterval() < 0.0002


def test_the_users_values_stay(monkeypatch, untuned):
    own = {"NPY_DISABLE_CPU_FEATURES": "", "OPENBLAS_NUM_THREADS": "8"}
    monkeypatch.setattr(os, "environ", dict(own))
    tune()
    assert own.items() < os.environ.items()
