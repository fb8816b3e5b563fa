"""The link to the accelerators that a device name stands for, under the operator's settings."""

from dataclasses import replace

from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_jobs.settings import Settings

from tilewalk_worker.device_name import DeviceName


def make_link(name: DeviceName, settings: Settings) -> Link | None:
    if name.kind == "cpu":
        return None
    kind, on_ipu = KINDS[name.kind], name.kind == "ipu"
    simulated = on_ipu and settings.ipu_model
    return Link(
        replace(kind, speed=KINDS["torch-cpu"].speed) if simulated else kind,
        name.numbers or (0,),
        python=settings.ipu_python if on_ipu else None,
        simulated=simulated,
        cache=settings.data_dir / "executables" / name.kind,
    )
