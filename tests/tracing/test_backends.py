"""Backends, and files that pass between emcee and Tilewalk."""

import sys

import emcee
import numpy as np
import pytest
import tilewalk
from tilewalk.backends import Backend, HDFBackend

from tests.tracing.lines import BALL, Y, hidden_line, line

pytestmark = pytest.mark.filterwarnings("ignore:.* in Python")


def with_blobs(theta, y=Y, function=line):
    return function(theta, y), theta * y[0]


def hidden_with_blobs(theta):
    return with_blobs(theta, function=hidden_line)


def assert_consistent(reader, steps):
    chain = reader.get_chain()
    assert chain.shape == (steps, 16, 2)
    np.testing.assert_array_equal(reader.get_blobs(), chain * Y[0])
    np.testing.assert_allclose(reader.get_log_prob(), np.apply_along_axis(line, 2, chain))


@pytest.mark.parametrize("function", [with_blobs, hidden_with_blobs])
def test_emcee_and_tilewalk_extend_each_others_files(make, tmp_path, function):
    def theirs(path):
        return emcee.EnsembleSampler(16, 2, function, backend=emcee.backends.HDFBackend(path))

    def ours(path):
        return make(function, backend=HDFBackend(path, compression="gzip"))

    for first, second in ((ours, theirs), (theirs, ours)):
        path = tmp_path / f"{first.__name__}.h5"
        first(path).run_mcmc(BALL, 6)
        second(path).run_mcmc(None, 4)
        for reader in (HDFBackend(path, read_only=True), emcee.backends.HDFBackend(path)):
            assert_consistent(reader, 10)
            moves = np.diff([BALL, *reader.get_chain()], axis=0)
            np.testing.assert_array_equal(reader.accepted, (abs(moves) > 1e-9).any(axis=2).sum(0))


def test_a_resumed_run_in_python_has_the_bytes_of_a_whole_one(make, tmp_path):
    whole = make(hidden_line)
    whole.run_mcmc(BALL, 8)
    for backend in (Backend(), HDFBackend(tmp_path / "chain.h5"), emcee.backends.Backend()):
        make(hidden_line, backend=backend).run_mcmc(BALL, 5)
        make(hidden_line, backend=backend).run_mcmc(None, 3)
        for options in ({}, {"flat": True, "thin": 3, "discard": 1}, {"discard": 20}):
            np.testing.assert_array_equal(backend.get_chain(**options), whole.get_chain(**options))


def test_a_servers_steps_reach_a_backend_as_they_come(make):
    class Watched(Backend):
        def save_steps(self, steps, random_state):
            sizes.append(len(steps))
            super().save_steps(steps, random_state)

    sizes = []
    whole, watched = make(with_blobs), make(with_blobs, backend=Watched())
    for sampler in (whole, watched):
        sampler.run_mcmc(BALL, 250)
    assert sizes == [200, 50]
    np.testing.assert_array_equal(watched.get_chain(), whole.get_chain())
    np.testing.assert_array_equal(whole.get_blobs(thin=7), watched.get_blobs(thin=7))
    assert_consistent(whole.backend, 250)
    assert_consistent(watched, 250)


def test_blobs_that_are_read_after_the_data_changed_are_flagged(make):
    sampler = make(with_blobs, args=[y := Y.copy()])
    sampler.run_mcmc(BALL, 5)
    y += 1
    with pytest.warns(tilewalk.TilewalkWarning, match="changed since"):
        sampler.get_blobs()


@pytest.mark.parametrize("in_file", [False, True])
def test_what_does_not_fit_is_refused_and_loses_nothing(make, tmp_path, in_file):
    backend = HDFBackend(tmp_path / "chain.h5") if in_file else Backend()
    with pytest.raises(AttributeError, match="No steps"):
        backend.get_last_sample()
    make(hidden_with_blobs, backend=backend).run_mcmc(BALL, 2)
    with pytest.raises(ValueError, match=r"\(16, 2\)"):
        make(shape=(8, 2), backend=backend)
    for function in (hidden_line, lambda theta: (hidden_line(theta), 1.0)):
        with pytest.raises(ValueError, match="blobs"):
            make(function, backend=backend).run_mcmc(BALL, 1)
    with pytest.raises(ValueError, match="`iterations`"):
        next(make(backend=backend).sample(None, iterations=None))
    assert_consistent(backend, 2)


def test_files_are_not_harmed(make, tmp_path):
    (path := tmp_path / "notes.txt").write_text("Not HDF5")
    with pytest.raises(OSError, match="signature"):
        make(backend=HDFBackend(path))
    assert path.read_text() == "Not HDF5"
    path = tmp_path / "chain.h5"
    make(hidden_with_blobs, backend=HDFBackend(path)).run_mcmc(BALL, 2)
    with pytest.raises(ValueError, match="cannot hold"):
        make(lambda p: (hidden_line(p), "text"), backend=HDFBackend(path, "b")).run_mcmc(BALL, 1)
    with pytest.raises(RuntimeError, match="read_only"):
        HDFBackend(path, read_only=True).reset(16, 2)
    assert_consistent(HDFBackend(path), 2)


def test_without_h5py(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="pip install h5py"):
        HDFBackend("chain.h5")
