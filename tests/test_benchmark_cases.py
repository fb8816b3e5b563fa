from argparse import ArgumentTypeError

import arviz
import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks import stan
from benchmarks.cases import read_cases
from benchmarks.judging import ess_of_chains
from benchmarks.options import Options
from benchmarks.problems import eight_schools


def write_case(folder, model="param a ~ normal(0, 1)", stan=None):
    folder.mkdir()
    (folder / "model.tw").write_text(model)
    (folder / "data.json").write_text("{}")
    if stan:
        (folder / "model.stan").write_text(stan)


def test_a_case_is_never_paired_with_the_program_of_a_like_name(tmp_path, capsys):
    write_case(tmp_path / "garch-garch11")
    write_case(tmp_path / "gaussian_mixture")
    write_case(tmp_path / "logistic_own", stan="model {}")
    found = [(case.name, case.stan) for case in read_cases(tmp_path)]
    assert found == [("garch", None), ("logistic_own", "model {}")]
    assert capsys.readouterr().out == "Left out, with no model.stan: gaussian_mixture\n"


def test_a_folder_with_nothing_to_compare_is_refused(tmp_path):
    with pytest.raises(ArgumentTypeError, match="holds no folder"):
        read_cases(tmp_path)


def test_a_faulty_case_is_named(tmp_path):
    write_case(tmp_path / "gaussian", "param a ~ norml(0, 1)")
    with pytest.raises(ArgumentTypeError, match=r"gaussian: line 1.*Did you mean"):
        read_cases(tmp_path)


def test_an_unknown_name_is_refused_with_the_known_ones(capsys):
    options = Options("")
    with pytest.raises(SystemExit):
        options.names(options.parse_args(["grach"]), ["garch", "kidiq"])
    assert "no case grach. Choose from garch, kidiq" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(4, 1_000), (32, 51)])
@pytest.mark.parametrize("fault", ["none", "slow", "apart"])
def test_the_worst_ess_of_many_parameters_is_arvizs(shape, fault):
    draws = np.random.default_rng(0).standard_normal((*shape, 300))
    if fault == "slow":  # with tails that would hide it from an estimator without ranks
        draws[..., 77] = np.exp(10 * lfilter([1], [1, -0.6], draws[..., 77]))
    if fault == "apart":
        draws[: shape[0] // 2, :, 77] += 1
    assert ess_of_chains(draws) == min(arviz.ess(x) for x in np.moveaxis(draws, 2, 0))


def test_only_stans_sampling_is_scaled_to_an_ess():
    fit = stan.Fit("diag_e", compiling=1, warmup=2, sampling=3, gradients=0, ess=400)
    assert (fit.seconds, fit.seconds_to(4_000)) == (6, 33)


def test_saved_runs_serve_only_the_same_data_and_settings(tmp_path, monkeypatch, capsys):
    times = iter(range(1, 9))
    monkeypatch.setattr(stan, "version", lambda package: "1")
    monkeypatch.setattr(stan, "_fit", lambda *_: stan.Fit("diag_e", next(times), 0, 0, 0, 1))

    def seconds(groups, **settings):
        runner = stan.Runner(1, tmp_path / "stan.json")
        [[fit]] = runner.fits(eight_schools(groups), stan.Settings(metrics=("diag_e",), **settings))
        runner.print_notes()
        return fit.seconds

    assert [seconds(8), seconds(9), seconds(8, samples=10), seconds(8)] == [1, 2, 3, 1]
    assert capsys.readouterr().out.count("from an earlier run") == 1
