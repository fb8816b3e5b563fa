"""A strict stand-in for PopTorch, which runs on CPU torch and enforces its documented rules.

Inputs are cut by `deviceIterations`; shapes freeze at compiling; the device has its own copy of
the buffers; there are no 64-bit types; an operation needs a handler; an IPU has one holder;
loops do not nest, and their values and a branch's keep their shapes and types.
It shows that the runner keeps these rules, and nothing of how a real IPU behaves.

POPTORCH_DOUBLE names a folder. In it `journal` lists the calls, `ipuN` is locked while IPU N is
attached, and a file `fail-compile` or `fail-call` holds the one error to raise there next.
An error that asks for more than `IPU_RESET` moves to `needs-reset`. Every attach then raises it
again, in any process, until that file is removed.
"""

import copy
import enum
import fcntl
import hashlib
import os
import time
from pathlib import Path

import torch
from poptorch_operations import INDEXING, is_supported
from torch.utils._python_dispatch import TorchDispatchMode

__version__ = "double"
CYCLES_IN_A_CALL = 1000
IPUS = 4

ConnectionType = enum.Enum("ConnectionType", "Always OnDemand Never")
OutputMode = enum.Enum("OutputMode", "All Final")


class Error(Exception):
    pass


class RecoverableError(Error):
    pass


class UnrecoverableError(Error):
    pass


def _folder():
    return Path(os.environ["POPTORCH_DOUBLE"])


def _note(event):
    with (_folder() / "journal").open("a") as journal:
        journal.write(event + "\n")


def _raise(kind, message, **fields):
    for name, value in {"message": message, "type": "popart_exception", **fields}.items():
        setattr(kind, name, value)  # on the class, as PopTorch does
    raise kind(message)


def _fail_if_told(moment):
    order = _folder() / f"fail-{moment}"
    if order.exists():
        text = order.read_text()
        order.unlink()
        if text == "hang":
            _note("hang")
            time.sleep(600)
        if text.startswith("torch"):  # the tracer lets torch's own errors through
            raise RuntimeError(text)
        if text.endswith("_RESET"):
            if text != "IPU_RESET":
                (_folder() / "needs-reset").write_text(text)
            _raise(RecoverableError, "a parity error", recovery_action=text)
        _raise(UnrecoverableError if text == "unrecoverable" else Error, text)


def _require(condition, message):
    if not condition:
        _raise(Error, message)


def ipuHardwareIsAvailable(num_ipus=1):
    return not (_folder() / "no-hardware").exists()


def ipuHardwareVersion():
    assert ipuHardwareIsAvailable()
    return 2


def _setter(name, kind):
    def set_option(self, value):
        assert not self.frozen, "options are frozen once they are given to a model"
        assert type(value) is kind, f"{name} takes {kind}"
        self.values[name] = value
        return self

    return set_option


class Options:
    def __init__(self):
        self.frozen, self.values = False, {}

    deviceIterations = _setter("iterations", int)
    outputMode = _setter("output", OutputMode)
    connectionType = _setter("connection", ConnectionType)
    enableExecutableCaching = _setter("cache", str)
    useIpuModel = _setter("simulated", bool)
    useIpuId = _setter("id", int)
    logCycleCount = _setter("cycles", bool)
    showCompilationProgressBar = _setter("bar", bool)


def _check_tensor(tensor, what):
    _require(tensor.dtype not in (torch.float64, torch.int64), f"{what} is {tensor.dtype}")
    _require(tensor.numel() > 0, f"{what} is empty")


_traces = []


class _Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.lines, self.bodies = [], []

    def __enter__(self):
        _traces.append(self)
        return super().__enter__()

    def __exit__(self, *error):
        _traces.pop()
        return super().__exit__(*error)

    def body(self, kind, function, inputs):
        _require(not (kind == "loop" and "loop" in self.bodies), "loops cannot be nested")
        self.bodies.append(kind)
        self.lines.append(kind)
        outputs = function(*inputs)
        self.bodies.pop()
        return list(outputs)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        _require(not (self.bodies and name.endswith("_")), f"a body writes in place, by {name}")
        _require(is_supported(name), f"PopTorch has no handler for aten::{name}")
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            if not (name in INDEXING and result.dtype == torch.int64):
                _check_tensor(result, f"the result of {name}")
            self.lines.append(f"{name}{tuple(result.shape)}")
        return result


def _require_alike(these, those, message):
    forms = [[(tensor.shape, tensor.dtype) for tensor in each] for each in (these, those)]
    _require(forms[0] == forms[1], message)


def for_loop(count, body, inputs):
    assert (type(count), type(inputs)) == (int, list)
    if _traces:
        outputs = _traces[-1].body("loop", body, inputs)
        _require_alike(inputs, outputs, "a loop's values change their form")
        return outputs
    for _ in range(count):
        inputs = list(body(*inputs))
    return inputs


def cond(condition, then_body, then_inps, else_body, else_inps):
    assert (condition.dtype, condition.numel()) == (torch.bool, 1)
    if not _traces:
        return list(then_body(*then_inps) if condition else else_body(*else_inps))
    taken = _traces[-1].body("branch", then_body, then_inps)
    other = _traces[-1].body("branch", else_body, else_inps)
    _require_alike(taken, other, "the branches' results differ in form")
    _require(all(tensor.dim() for tensor in other), "`else` branch output has an empty shape")
    return taken


def dynamic_update(input, src, dim, start, size):
    _require((input.dim(), input.dtype) == (src.dim(), src.dtype), "input and src differ")
    _require((start.dtype, start.numel(), src.shape[dim]) == (torch.int32, 1, size), "a bad slice")
    if _traces:
        return input.clone()
    return input.slice_scatter(src, dim, int(start), int(start) + size)


class _Executor:
    def __init__(self, model, options):
        options.frozen = True
        self._host, self._options = model, options.values
        self._iterations = options.values.get("iterations", 1)
        self._device = self._lock = self._signature = None
        self._has_run = False

    def isCompiled(self):
        return self._device is not None

    def isAttachedToDevice(self):
        return self._lock is not None

    def _pieces(self, inputs):
        for tensor in inputs:
            assert len(tensor) % self._iterations == 0, "Invalid batch dimension"
            _check_tensor(tensor, "an input")
            _require(tensor.is_contiguous(), "an input is not contiguous")
        return list(zip(*(tensor.chunk(self._iterations) for tensor in inputs)))

    def _acquire(self):
        simulated, number = self._options.get("simulated"), self._options.get("id", 0)
        _require(simulated or number < IPUS, f"Invalid device id {number}")
        if (fault := _folder() / "needs-reset").exists():
            _note("attach in vain")
            _raise(RecoverableError, "a link is down", recovery_action=fault.read_text())
        lock = (_folder() / f"ipu{number}").open("w")
        try:
            if not simulated:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            _raise(Error, f"Failed to acquire device Id {number}")
        self._lock = lock
        _note("attach model" if simulated else f"attach {number}")

    def compile(self, *inputs):
        options = self._options
        assert not self.isCompiled()
        _require(not (options.get("simulated") and options.get("cycles")), "cycles need hardware")
        device = copy.deepcopy(self._host)
        before = dict(device.named_buffers())
        first = [piece.clone() for piece in self._pieces(inputs)[0]]
        with _Trace() as trace:
            device(*first)
        after = dict(device.named_buffers())
        _require(all(after[name] is before[name] for name in before), "a buffer was rebound")
        self._acquire()
        try:
            self._build(trace.lines)
        except BaseException:
            self._let_go()
            raise
        self._device, self._signature = device, [(t.shape, t.dtype) for t in inputs]
        self.copyWeightsToDevice()

    def _build(self, lines):
        name, cached = type(self._host).__name__, None
        if "cache" in self._options and not self._options.get("simulated"):
            key = hashlib.sha256(f"{lines}{self._iterations}".encode()).hexdigest()
            cached = Path(self._options["cache"]) / f"{key}.popef"
        if cached and cached.exists():
            _note(f"read {name}")
            return
        if name != "Probe":
            _fail_if_told("compile")
        _note(f"compile {name}")
        if cached:
            cached.parent.mkdir(parents=True, exist_ok=True)
            cached.touch()

    def copyWeightsToDevice(self):
        _require(self.isCompiled() and self.isAttachedToDevice(), "Device is not attached")
        device = dict(self._device.named_buffers())
        for name, buffer in self._host.named_buffers():
            _check_tensor(buffer, name)
            _require(buffer.is_contiguous() and buffer.shape == device[name].shape, "garbage")
            if buffer.is_floating_point():  # the others were compiled in
                device[name].copy_(buffer)

    def attachToDevice(self):
        _require(self.isCompiled() and not self.isAttachedToDevice(), "Device is already attached")
        self._acquire()
        self.copyWeightsToDevice()

    def detachFromDevice(self):
        _require(self.isAttachedToDevice(), "Device is not attached")
        self._let_go()

    def _let_go(self):
        self._lock.close()
        self._lock = None
        _note("detach")

    def destroy(self):
        if self.isAttachedToDevice():
            self._let_go()
        self._device = None

    def __call__(self, *inputs):
        if not self.isCompiled():
            self.compile(*inputs)
        if not self.isAttachedToDevice():
            self.attachToDevice()
        _require([(t.shape, t.dtype) for t in inputs] == self._signature, "the inputs changed")
        if type(self._host).__name__ != "Probe":
            _fail_if_told("call")
        # What PopTorch does not rule out: that a write is seen only by the next call.
        forgets = (_folder() / "forgets").exists()
        start = copy.deepcopy(self._device.state_dict()) if forgets else None
        results = []
        for pieces in self._pieces(inputs):
            if forgets:
                self._device.load_state_dict(start)
            results.append([output.clone() for output in self._device(*pieces)])
        self._has_run = True
        if self._options.get("output") is OutputMode.Final:
            results = results[-1:]
        return tuple(torch.cat(outputs) for outputs in zip(*results))

    def cycleCount(self):
        _require(self._options.get("cycles") and self._has_run, "Cycle count logging is disabled")
        return CYCLES_IN_A_CALL


def inferenceModel(model, options=None):
    return _Executor(model, options or Options())
