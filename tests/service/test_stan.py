"""A Stan program, from its files to its downloads."""

import io
import zipfile

import numpy as np
import pytest
import tilewalk
from tilewalk.models import read_model

PROGRAM = """functions {
#include "parts/line.stan"
}
data { int N; vector[N] x; vector[N] y; }
parameters { vector[2] b; real<lower=0> s; }
model { b ~ normal(0, 5); s ~ exponential(1); y ~ normal(line(b, x), s); }
generated quantities {
  matrix[2, 2] M = [b', [s, 7]]; vector[N] mean_y = line(b, x); vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mean_y[n], s);
}"""
X = np.linspace(-1, 1, 20)
DATA = {"N": 20, "x": X, "y": 1 + 2 * X + np.random.default_rng(1).normal(0, 0.1, 20)}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "parts").mkdir()
    function = "// a line\nvector line(vector b, vector x) {\n#include body\n}"
    (tmp_path / "parts/line.stan").write_text(function)
    (tmp_path / "parts/body").write_text("return b[1] + b[2] * x; // #include nothing")
    (tmp_path / "model.stan").write_text(PROGRAM)
    return tmp_path / "model.stan"


def test_includes_keep_the_lines_and_cannot_go_round(path):
    assert read_model(path)["model"].count("\n") == PROGRAM.count("\n")
    (path.parent / "parts/body").write_text("#include <line.stan>")
    with pytest.raises(tilewalk.Refused, match="being included already"):
        read_model(path)


def test_stans_text_needs_its_language(server, path):
    with tilewalk.Client(server.url) as client:
        text = read_model(path)["model"]
        assert client.check(text, DATA, language="stan")["dimensions"] == 3
        with pytest.raises(tilewalk.Refused, match="looks like Stan"):
            client.check(text, DATA)


@pytest.mark.long
def test_a_fit_and_all_its_results(server, path):
    with tilewalk.Client(server.url) as client:
        result = client.submit(path, DATA, seed=1).wait()
        assert result.converged
        assert result.names[:4] == ["b[1]", "b[2]", "s", "M[1,1]"]
        assert result.draws["M"].mean(axis=0) == pytest.approx(
            np.array([[1, 2], [0.1, 7]]), abs=0.1
        )
        with pytest.warns(tilewalk.TilewalkWarning, match="computed anew"):
            new = result.predict({"N": 2, "x": [0, 10], "y": [0, 0]}, seed=1)
        assert new["y"].mean(axis=0) == pytest.approx([1, 21], abs=1)
        with pytest.warns(tilewalk.TilewalkWarning) as told:
            assert 1 < result.loo()["p_loo"] < 5
        assert any("only their number" in str(warning.message) for warning in told)
        assert [*result.to_arviz().posterior["b_dim_0"].values] == [1, 2]
        result.plot("fit", path.with_suffix(".png"))
        result.save(path.with_suffix(".zip"), names=["M"])
        with zipfile.ZipFile(path.with_suffix(".zip")) as archive:
            tables = [archive.read(n).decode() for n in archive.namelist() if n.endswith(".csv")]
        assert len(tables) == result.info["sampler"]["ensembles"]
        header, *rows = (row for row in tables[0].splitlines() if row[0] != "#")
        assert header == "lp__,M.1.1,M.2.1,M.1.2,M.2.2"
        first_walker = result.get_chain()[:, 0, [3, 5, 4, 6]]
        table = np.loadtxt(io.StringIO("\n".join(rows)), delimiter=",")
        np.testing.assert_array_equal(table[: len(first_walker), 1:], first_walker)
