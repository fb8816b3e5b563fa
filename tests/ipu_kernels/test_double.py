"""The double does enforce its rules, so that passing under it means something."""

import pytest
import torch


class Scaled(torch.nn.Module):
    def __init__(self, function=torch.sin, dtype=torch.float32):
        super().__init__()
        self.function = function
        self.register_buffer("total", torch.zeros(1, dtype=dtype))

    def forward(self, x):
        self.total.copy_(self.total + self.function(x).sum().to(self.total.dtype))
        return (self.total + 0,)


def executor(poptorch, model):
    options = poptorch.Options().deviceIterations(2)
    return poptorch.inferenceModel(
        model, options.useIpuModel(not poptorch.ipuHardwareIsAvailable())
    )


def test_inputs_are_cut_and_host_buffers_go_stale(poptorch):
    model = Scaled(torch.abs)
    run = executor(poptorch, model)
    assert run(torch.tensor([1.0, 2, 3, 4]))[0].tolist() == [3, 10]
    assert model.total.item() == 0
    model.total.fill_(100)
    assert run(torch.zeros(4))[0].tolist() == [10, 10]
    run.detachFromDevice()
    run.attachToDevice()
    assert run(torch.zeros(4))[0].tolist() == [100, 100]
    run.destroy()


def test_shapes_are_frozen_and_must_divide(poptorch):
    run = executor(poptorch, Scaled())
    with pytest.raises(AssertionError):
        run(torch.zeros(3))
    run(torch.zeros(4))
    with pytest.raises(poptorch.Error):
        run(torch.zeros(6))
    run.destroy()


@pytest.mark.parametrize(
    "model",
    [
        Scaled(torch.lgamma),
        Scaled(lambda x: x * x[0].item()),
        Scaled(lambda x: x.double()),
        Scaled(lambda x: x.long()),
        Scaled(dtype=torch.float64),
    ],
)
def test_what_an_ipu_lacks_is_refused(double, model):
    with pytest.raises(double.Error):
        executor(double, model)(torch.zeros(4))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda loop, x: loop(2, lambda y: [y + 1], [x]), "nested"),
        (lambda _, x: [x[:1]], "change their form"),
        (lambda _, x: [x.copy_(x + 1)], "in place"),
    ],
)
def test_a_loop_has_rules(double, body, words):
    loop = double.for_loop
    model = Scaled(lambda x: loop(3, lambda y: body(loop, y), [x])[0])
    with pytest.raises(double.Error, match=words):
        executor(double, model)(torch.zeros(4))
