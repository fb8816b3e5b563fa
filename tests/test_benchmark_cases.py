from argparse import ArgumentTypeError

import pytest

from benchmarks.cases import read_cases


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
