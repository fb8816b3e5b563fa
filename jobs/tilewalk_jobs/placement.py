"""Which kind of device a job goes to, and what it is told when no worker offers that kind."""

from collections.abc import Set

from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.common.faults import Fault, Notice, Refusal, listing
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.devices import obstacle, worthwhile
from tilewalk_engine.run.plan import Plan

from tilewalk_jobs.devices import DRAINED, DeviceStatus


def choose_kind(asked: str, model: Model, plan: Plan, offered: Set[str]) -> str:
    """A CPU job is always taken, since a CPU worker can be started anywhere."""
    if plan.is_outside:
        if asked in ("auto", "cpu"):
            return "cpu"
        message = f"An outside likelihood leaves `{asked}` nothing to do. Use `cpu` or `auto`."
        raise Refusal(Fault("device_unsupported", message, ("device",)))
    if asked == "auto" and any(KINDS[kind].compile_seconds for kind in offered & set(KINDS)):
        return next((kind for kind in worthwhile(model, plan) if kind in offered), "cpu")
    if asked in ("auto", "cpu"):
        return "cpu"
    if reason := obstacle(model, plan, asked):
        message = f"`{asked}` cannot run this job: {reason}. Use the device `cpu` or `auto`."
        raise Refusal(Fault("device_unsupported", message, ("device",)))
    if asked not in offered:
        others = listing(f"`{kind}`" for kind in sorted({"auto", *offered}))
        message = f"{_no_worker(asked)} Or choose among {others}."
        raise Refusal(Fault("no_device", message, ("device",)))
    return asked


def stranded(kind: str, devices: list[DeviceStatus]) -> Notice:
    if any(device.kind == kind and device.reason == DRAINED for device in devices):
        message = f"An admin has drained the `{kind}` device. The job waits until it is enabled."
        return Notice("no_device", message)
    return Notice("no_device", f"{_no_worker(kind)} The job waits until one does.")


def _no_worker(kind: str) -> str:
    name = f"{kind}:0" if kind in ("ipu", "cuda") else kind
    return (
        f"No worker offers a working `{kind}` device: see `tilewalk devices`. "
        f"`tilewalk serve` and `tilewalk worker` take `--device {name}`."
    )
