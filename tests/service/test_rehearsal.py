import pytest
from tilewalk_engine.backends.cpu import native
from tilewalk_jobs.settings import Settings
from tilewalk_worker.rehearsal import rehearse

from tests.engine.fitting import finish, prepare


@pytest.mark.parametrize("dimensions", [1, 2, 7])
@pytest.mark.slow
def test_after_a_rehearsal_a_job_compiles_only_its_own_model(dimensions, tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path)
    monkeypatch.setattr(native, "_loaded", type(native._loaded)())
    assert all(rehearse(settings))
    compiled = set(settings.compile_cache.iterdir())
    text = f"param x[{dimensions}] in (0, inf) ~ lognormal(0.25, 0.5)"
    finish(*prepare(text, steps=16, warmup=16), cache=settings.compile_cache)
    assert len(set(settings.compile_cache.iterdir()) - compiled) == 2  # its density and its values


def test_a_failed_rehearsal_is_only_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tilewalk_worker.rehearsal.Run", None)
    assert not list(rehearse(Settings(data_dir=tmp_path)))
    assert "rehearsal has failed" in caplog.text
