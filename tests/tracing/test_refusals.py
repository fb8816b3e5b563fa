import inspect
import math
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import pandas
import pytest
import tilewalk
from scipy import integrate, optimize, special, stats
from tilewalk.tracing import symbol, writing

from tests.tracing import habits
from tests.tracing.comparing import assert_same_density
from tests.tracing.habits import ARGS, HABITS, START, X

GENERATOR = np.random.default_rng(0)


def numpy_noise(theta):
    noise = np.random.normal()  # here
    return -theta @ theta + 0.1 * noise


def faint_noise_from_a_generator(theta):
    value = -theta @ theta
    return value + 1e-9 * GENERATOR.standard_normal()  # here


def noise_on_one_path(theta):
    if theta[0] > 5:
        return -theta @ theta + random.random()  # here
    return -theta @ theta


def simulated_data(theta):
    mock = stats.norm.rvs(theta[0], size=5)  # here
    return -mock @ mock


def weighted_integral(theta):
    return -integrate.quad(lambda z: theta[0] * z, 0, 1, weight="cos", wvar=1)[0]  # here


def root_from_a_guess(theta):
    return -optimize.fsolve(lambda e: e - theta[0], 0)[0]  # here


def value_left_by_an_integrand(theta):  # here
    seen = []
    integrate.quad(lambda z: seen.append(z) or theta[0] * z, 0, 1)
    return -seen[-1] * theta[0]


def outside_program(theta):
    output = subprocess.check_output(["echo", str(theta[0])])  # here
    return -(float(output) ** 2)


def function_with_no_rule(theta):
    return -special.zeta(theta[0])  # here


def swallowed_by_a_bare_except(theta):
    try:
        return -special.zeta(theta[0])  # here
    except:  # noqa: E722
        return -np.inf


def loop_until_converged(theta):
    guess = 1.0
    while abs(guess * guess - theta[0]) > 1e-9:  # here
        guess = 0.5 * (guess + theta[0] / guess)
    return -guess


def index_from_parameters(theta):
    return -[1.0, 2.0][int(theta[0])]  # here


def integer_array(theta):
    model = np.zeros_like(np.arange(3))
    model[0] = 9 * theta[0]  # here
    return -model @ model


def complex_numbers(theta):
    return -abs(1 + 1j * theta[0])  # here


def sorted_selection(theta):
    return -np.diff(X[theta[0] < X]).max()  # here


def error_turned_into_a_value(theta):
    try:
        return -math.sqrt(theta[0])  # here
    except ValueError:
        return -50.0


def plus_infinity(theta):  # here
    return -theta @ theta if theta[0] > 0 else np.inf


def not_summed(theta):  # here
    return -(theta**2)


def impossible_start(theta):  # here
    return -np.inf if theta[0] < 1 else 0.0


REFUSALS = {
    numpy_noise: "Two calls at the same point disagree",
    faint_noise_from_a_generator: "Two calls at the same point disagree",
    noise_on_one_path: "Two calls at the same point disagree",
    simulated_data: "Two calls at the same point disagree",
    weighted_integral: "`weight`",
    root_from_a_guess: "use brentq",
    value_left_by_an_integrand: "leaves a value behind",
    outside_program: "outside program",
    function_with_no_rule: "`scipy.zeta` cannot be traced",
    swallowed_by_a_bare_except: "`scipy.zeta` cannot be traced",
    loop_until_converged: "fixed number of passes",
    index_from_parameters: "np.interp",
    integer_array: "dtype=float",
    complex_numbers: "real and imaginary",
    sorted_selection: "np.where",
    error_turned_into_a_value: "differs from the function",
    plus_infinity: "returns +inf",
    not_summed: "an array of shape (3,)",
    impossible_start: "Start where it is finite",
}


@pytest.mark.parametrize("function", REFUSALS)
def test_a_refusal_names_the_line_and_a_way_round(function):
    with pytest.raises(tilewalk.Refused) as refused:
        tilewalk.trace(function, START)
    lines, first = inspect.getsourcelines(function)
    (place,) = [place for place, line in enumerate(lines) if line.endswith("# here\n")]
    assert f'"{__file__}", line {first + place},' in str(refused.value)
    assert lines[place].strip() in str(refused.value)
    assert REFUSALS[function] in str(refused.value)


def test_solvers_and_seeded_noise_are_fine_where_no_parameter_enters():
    def log_prob(theta):
        area = integrate.quad(lambda z: np.exp(-z), 0, 1)[0]
        mock = np.random.default_rng(3).normal(size=5)
        return -np.sum((area * theta[0] - special.j0(mock)) ** 2)

    assert_same_density(log_prob, [1.0])


def test_a_stand_in_for_minus_infinity_becomes_a_bound_with_a_warning():
    def log_prob(theta):
        prior = 0.0 if 0 < theta[0] < 2 else -9.9e99
        return prior - theta[0] ** 2

    with pytest.warns(tilewalk.TilewalkWarning, match=r"-9.9e\+99 in place of -inf"):
        assert "param theta[1] in (0, 2)" in tilewalk.trace(log_prob, [1.0]).model


def test_a_failure_that_returns_zero_draws_a_warning():
    with pytest.warns(tilewalk.TilewalkWarning, match="returns the constant 0"):
        tilewalk.trace(lambda theta: 0 if theta[0] > 3 else -1 - theta[0] ** 2, [1.0])


@pytest.mark.parametrize(
    ("p0", "names", "words"),
    [
        ([1, np.nan, 1], None, "finite numbers"),
        ([], None, "finite numbers"),
        (START, ["a", "b"], "3 different names"),
        (START, ["a", "b", "a"], "3 different names"),
    ],
)
def test_bad_arguments(p0, names, words):
    with pytest.raises(tilewalk.Refused, match=words):
        tilewalk.trace(HABITS["closure"], p0, names=names)


def test_nothing_is_patched_during_a_trace_or_left_after_it():
    def everything():
        spaces = vars(np), vars(math), vars(stats.norm), vars(habits), vars(sys.modules["builtins"])
        return [{name: id(value) for name, value in space.items()} for space in spaces]

    seen = []
    look = threading.Thread(target=lambda: seen.append(everything()))
    posterior = habits.Posterior(X)

    def log_prob(theta):
        if repr(theta) == "<traced>" and look.ident is None:
            look.start()
            look.join()
        return posterior(theta) + special.zeta(theta[0])

    before = everything()
    with pytest.raises(tilewalk.Refused):
        tilewalk.trace(log_prob, START)
    assert [*seen, everything()] == [before, before]
    assert type(posterior.latest) is type(posterior.buffer) is np.ndarray
    pickle.dumps(posterior)


def test_a_wrong_rule_is_caught(monkeypatch):
    monkeypatch.setitem(symbol.RULES, "numpy.exp", lambda x: np.expm1(x) + 1.00001)
    with pytest.raises(tilewalk.Refused, match="differs from the function"):
        tilewalk.trace(HABITS["separate_prior_and_likelihood"], START, ARGS)


def test_wrong_writing_is_caught(monkeypatch):
    monkeypatch.setitem(writing._PRECEDENCE, "-", 9)
    with pytest.raises(tilewalk.Refused, match="differs from the function"):
        tilewalk.trace(HABITS["separate_prior_and_likelihood"], START, ARGS)


@pytest.mark.parametrize(("old", "new"), [("2 * log_f", "2.001 * log_f"), ("2.5", "2.51")])
def test_a_server_that_reads_the_text_otherwise_gets_no_job(client, old, new):
    traced = tilewalk.trace(HABITS["separate_prior_and_likelihood"], START, ARGS)
    traced._model = traced.model.replace(old, new)
    with pytest.raises(tilewalk.Refused, match="server's reading"):
        client.submit(traced, group="misread")
    assert not list(client.jobs(group="misread"))


def test_a_difference_that_only_the_draws_reach_fails_the_job(client):
    def log_prob(theta):
        gap = theta[0] - 1e6
        is_hidden = repr(theta) != "<traced>" and abs(gap) < 9
        return -0.5 * gap**2 + is_hidden

    job = client.submit(tilewalk.trace(log_prob, [1.0]), seed=1)
    with pytest.raises(tilewalk.JobFailed, match="not from the function's posterior"):
        job.wait()


def test_data_changed_after_submitting_is_not_taken_for_a_fault(client):
    centre = np.zeros(1)
    job = client.submit(tilewalk.trace(lambda t: -np.sum((t - centre) ** 2), [1.0]), seed=1)
    centre += 5
    with pytest.warns(tilewalk.TilewalkWarning, match="were not checked"):
        assert abs(job.wait().draws["theta"].mean()) < 0.1


def test_an_error_that_the_function_catches_is_traced_to_its_line():
    def log_prob(theta):
        try:
            return -np.linalg.cholesky([[1, theta[0]], [theta[0], 1]])[1, 1]
        except np.linalg.LinAlgError:
            return -3.0

    earlier = sys.gettrace()
    with pytest.raises(tilewalk.Refused, match=r"an `except` carries on.\n.*\n.*cholesky"):
        tilewalk.trace(log_prob, [0.5])
    assert sys.gettrace() is earlier


def test_a_missing_cell_that_pandas_skips_is_traced_to_its_line():
    column = pandas.Series([1.0, np.nan, 2.0])

    def log_prob(theta):
        residual = column - theta[0]
        return -np.sum(residual**2)

    with pytest.raises(tilewalk.Refused, match=r"pandas may skip NaN.*\n.*\n.*residual = "):
        tilewalk.trace(log_prob, [0.5])


def test_an_exit_on_a_path_not_taken_does_not_end_the_script():
    def log_prob(theta):
        if theta[0] < 0:
            sys.exit("negative mass")
        return -theta @ theta

    assert "in (0, inf)" in tilewalk.trace(log_prob, [1.0], names=["mass"]).model


def test_a_traced_model_has_no_evidence_and_no_prior(client):
    traced = tilewalk.trace(lambda t: -0.5 * t[0] ** 2 if abs(t[0]) < 9 else -np.inf, [1.0])
    as_text = client.submit(traced.model, temperatures=4, seed=1).wait()
    assert as_text.summary["log_evidence"] is not None
    assert client.submit(traced, temperatures=4, seed=1).wait().summary["log_evidence"] is None
    with pytest.raises(tilewalk.Refused, match="cannot tell prior from likelihood"):
        client.submit(traced, prior_only=True)
    with pytest.raises(tilewalk.Refused, match="brings its own data"):
        client.submit(traced, {"x": X})
