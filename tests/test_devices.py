"""Models off the CPU: on a simulated accelerator without float64, and on CUDA if it is there."""

import copy
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch
from _experiment import flags
from _protocols import ArrivalProtocol
from torch.testing import assert_close

import memmods
from memmods.data import Trajectories
from memmods.models import constant_velocity
from tests import simulated_device
from tests.models.kinds import KINDS, walks

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
UTM = torch.tensor([5e5, 5e6, 0, 0], dtype=torch.float64)
CLOSE = {"rtol": 0, "atol": 2e-2, "check_device": False}


@pytest.fixture(scope="module")
def simulate():
    with ProcessPoolExecutor(1, get_context("spawn"), simulated_device.register) as worker:
        yield lambda function, *args: worker.submit(seeded, function, "simulated", *args).result()


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=NEEDS_CUDA)])
def on_device(request, simulate):
    if request.param == "simulated":
        return simulate
    return lambda function, *args: seeded(function, "cuda", *args)


def seeded(function, device, *args):
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(0)
    function(torch.device(device, 0), *args)


def fit_forecast_save_and_resume(device, kind):
    x, here = walks(batch=4) + UTM, KINDS[kind]()
    x[0, :3, 1] = torch.nan
    there = copy.deepcopy(here).to(device)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            memmods.fit(there, x, x, steps=2, validations=1, folder=f"{folder}/run", progress=False)
        memmods.save(there, f"{folder}/model.pt")
        here, there = (memmods.load(f"{folder}/model.pt", place) for place in ("cpu", device))
    assert there.device == device
    assert_close(there.forecast(x.numpy(), 2), here.forecast(x, 2), **CLOSE)
    assert_close(there.relations(x.numpy()), here.relations(x), **CLOSE)
    assert there.forecast(x.numpy(), 2, samples=2).trajectory.isfinite().all()


@pytest.mark.parametrize("kind", ["long range", "positions", "nri", "paper memdnri", "paper nri"])
def test_a_model_fits_float64_map_coordinates_and_forecasts_as_on_the_cpu(on_device, kind):
    on_device(fit_forecast_save_and_resume, kind)


def own_loop(device, kind):
    model, x = KINDS[kind]().to(device), walks().float().to(device)
    optimiser = torch.optim.SGD(model.parameters(), 1e-6 if "paper" in kind else 1e-2)
    for _ in range(5):
        model(x).loss.backward()
        optimiser.step()
    assert model.calibrated
    model.eval().zero_grad()  # as load and fit leave it
    model(x).loss.backward()
    assert (
        model.source.reverse.lstm.weight_hh_l0.grad.any() and not model.source.reverse.lstm.training
    )


@pytest.mark.parametrize("kind", ["memdnri", "paper dnri"])
def test_an_own_loop_trains_in_either_mode(on_device, kind):
    on_device(own_loop, kind)


def count_fused_lstm(device):
    model, x = KINDS["dnri"]().to(device), walks().float()
    before = simulated_device.lstm.calls
    model(x.to(device), torch.ones(x.shape[:3], dtype=torch.bool, device=device))
    assert simulated_device.lstm.calls == before + 3


def test_a_mask_of_all_true_reaches_the_fused_lstm(simulate):
    simulate(count_fused_lstm)


def watch_generators(device):
    module, x = torch.get_device_module(device), walks().float()
    module.state, module.seeded_all, seen = -1, False, []
    for place in "cpu", device:
        augment = lambda x: seen.append(module.state) or x  # noqa: E731
        memmods.fit(KINDS["dnri"]().to(place), x, x, steps=2, augment=augment, progress=False)
    assert seen[:2] == [-1, -1] and len({-1, *seen[2:]}) == 3
    assert module.state == -1 and not module.seeded_all


def test_fit_seeds_only_its_own_device_and_puts_that_back(simulate):
    simulate(watch_generators)


def score_arrivals(device):
    x, model = walks().float(), KINDS["memdnri"]()
    x[:, :4, 1] = torch.nan
    model.calibrate(x)
    results = []
    for place in "cpu", device:
        scenes = Trajectories(x.to(place))
        protocol = ArrivalProtocol("", scenes, 2, 3, ())
        forecasters = model.to(place), constant_velocity, protocol.ridge(scenes, scenes)
        results.append([protocol.score(forecaster, scenes) for forecaster in forecasters])
    assert_close(*results, **CLOSE)


def test_data_that_lives_on_the_device_can_be_scored(on_device):
    on_device(score_arrivals)


def run_layer(device, kind):
    layer, x = kind(3, 5), torch.randn(2, 6, 3, 3)
    flags = torch.rand(2, 6, 3) < 0.8, torch.rand(2, 6) < 0.2
    expected = layer(x, None, *flags)
    actual = layer.to(device)(x.to(device), None, *(part.to(device) for part in flags))
    actual[0].sum().backward()
    assert_close(actual, expected, rtol=1e-3, atol=1e-3, check_device=False)


@pytest.mark.parametrize("kind", [memmods.SharedAddressedMemory, memmods.PerEntityMemory])
def test_a_layer_gives_the_cpus_result(on_device, kind):
    on_device(run_layer, kind)


def mix_devices(device):
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=device) + torch.ones(2)
    with pytest.raises(TypeError, match="float64"):
        torch.ones(2, device=device).double()


def test_the_simulated_device_refuses_what_a_real_one_would(simulate):
    simulate(mix_devices)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_can_be_built_on_the_meta_device(kind):
    with torch.device("meta"):
        model = KINDS[kind]()
    assert all(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))


@pytest.mark.parametrize(
    ("given", "used"), [("cuda", "cuda:3"), ("cuda:1", "cuda:1"), ("cpu", "cpu")]
)
def test_each_process_of_an_example_takes_its_own_gpu(monkeypatch, given, used):
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert str(flags("").parse_args(["--device", given]).device) == used
