import os
import socket
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from memmods import DNRI, data, evaluate, fit, load
from memmods.data import Trajectories
from memmods.models import constant_velocity
from memmods.training import policies, run, score_relations
from memmods.training.batches import Batches
from tests.models.kinds import KINDS, walks


@pytest.fixture
def scenes():
    return walks(batch=8).float(), walks(batch=4).float()


def trained(kind, scenes, **options):
    torch.manual_seed(0)
    model = KINDS[kind]()
    history = fit(model, *scenes, **{"steps": 10, "batch_size": 4, "progress": False} | options)
    return model, history


def test_a_short_fit_finds_the_force_and_the_relations_in_any_units():
    units = torch.tensor([1e3, 1e3, 40, 40])
    train, valid, test = (
        Trajectories(p.x * units, relations=p.relations) for p in data.particles()
    )
    model = DNRI(4, symmetries=("translation", "isotropy"), hidden_size=16, edge_size=16, horizon=8)
    fit(model, train.x.numpy(), valid.x[:30].numpy(), steps=250, window=25, progress=False)
    ours, baseline = (evaluate(f, test, 10, 8).squared.mean() for f in (model, constant_velocity))
    assert ours < baseline / 4
    assert score_relations(model.relations(test.x[:, :-1]), test.relations[:, 1:]).f1 > 0.7


def test_a_short_fit_tells_like_charges_from_unlike():
    train, test = data.charges(300, frames=25), data.charges(60, frames=25, seed=1)
    sizes = {"hidden_size": 16, "horizon": 2, "stride": 2}
    model = DNRI(4, 3, long_range=True, symmetries=("translation", "isotropy"), **sizes)
    fit(model, train.x, train.x[:8], steps=400, batch_size=8, learning_rate=0.012, progress=False)
    relations = model.relations(test.x, posterior=True).mean(1, keepdim=True)
    assert score_relations(relations, test.relations[:, :1]).accuracy > 0.7


@pytest.mark.parametrize("kind", ["memdnri", "paper dnri"])
def test_the_best_validation_weights_are_kept(kind, scenes, monkeypatch):
    errors, seen = iter([3, 1, float("nan"), 2, 5]), []

    def scripted(model):
        seen.append([parameter.clone() for parameter in model.parameters()])
        return next(errors)

    for policy in policies.POLICIES.values():
        monkeypatch.setattr(policy, "validation", lambda model, *_: lambda: scripted(model))
    model, history = trained(kind, scenes)
    assert history.best_step == 4
    assert_close(list(model.parameters()), seen[1], rtol=0, atol=0)


def test_a_non_finite_loss_stops_the_run_and_spares_the_weights(scenes):
    model = KINDS["memdnri"]()
    with pytest.raises(FloatingPointError, match=r"step 1.*learning_rate"):
        fit(model, *scenes, augment=lambda x: x * 1e30, progress=False)
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_fit_shows_progress_and_leaves_the_callers_random_numbers(scenes, capsys):
    model, state = KINDS["paper nri"](), torch.get_rng_state()
    fit(model, *scenes, steps=2)
    assert "100%" in capsys.readouterr().err
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("kind", ["memdnri", "paper dnri"])
@pytest.mark.parametrize("last", [1, 5, 9])
def test_an_interrupted_run_resumes_to_the_same_result(kind, last, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "CHECKPOINT_SECONDS", 0)

    def jitter(x):
        return x + 0.01 * torch.randn_like(x)

    lives = iter(range(last))
    with pytest.raises(StopIteration):
        trained(kind, scenes, augment=lambda x: (next(lives), jitter(x))[1], folder=tmp_path)
    steps, step = [], run.Run._step
    with monkeypatch.context() as patch:
        patch.setattr(run.Run, "_step", lambda *a: steps.append(a[-1]) or step(*a))
        resumed, history = trained(kind, scenes, augment=jitter, folder=tmp_path)
    assert steps == list(range(last + 1, 11))
    unbroken, expected = trained(kind, scenes, augment=jitter)
    assert (history.train, history.valid) == (expected.train, expected.valid)
    assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_another_runs_folder_is_refused(scenes, tmp_path):
    trained("dnri", scenes, folder=tmp_path / "run")
    before = (tmp_path / "run" / "checkpoint.pt").read_bytes()
    with pytest.raises(FileExistsError, match="another seed"):
        trained("dnri", scenes, folder=tmp_path / "run", seed=1)
    with pytest.raises(FileExistsError, match="another data"):
        trained("dnri", (scenes[0] + 1, scenes[1]), folder=tmp_path / "run")
    with pytest.raises(FileExistsError, match="no checkpoint"):
        trained("dnri", scenes, folder=tmp_path)
    assert (tmp_path / "run" / "checkpoint.pt").read_bytes() == before


SCRIPT = """
import os, signal, sys, torch, memmods
from memmods.training import run
from tests.models.kinds import KINDS, walks
torch.set_num_threads(1)  # as in the tests, for the same rounding
torch.manual_seed(0)
train, valid = walks(batch=8).float(), walks(batch=4).float()
torch.manual_seed(0)
model, folder, writes = KINDS["memdnri"](), sys.argv[1], []
if "die" in sys.argv:  # in the middle of writing the fourth checkpoint
    run.CHECKPOINT_SECONDS = 0
    os.fsync = lambda _: writes.append(1) or len(writes) < 4 or os.kill(os.getpid(), signal.SIGKILL)
memmods.fit(model, train, valid, steps=10, batch_size=4, folder=folder + "/run", progress=False)
memmods.save(model, folder + "/" + os.environ.get("RANK", "0") + ".pt")
"""


def test_a_killed_process_resumes(scenes, tmp_path, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, tmp_path, "die"]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -9
    resumed, _ = trained("memdnri", scenes, folder=tmp_path / "run")
    assert_close(resumed.state_dict(), trained("memdnri", scenes)[0].state_dict())
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["checkpoint.pt"]


def test_two_processes_train_as_one(scenes, tmp_path, pytestconfig):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *local, "--no-python", sys.executable, "-c", SCRIPT, tmp_path]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, check=True, timeout=200)
    first, second = load(tmp_path / "0.pt"), load(tmp_path / "1.pt")
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    alone, _ = trained("memdnri", scenes)
    assert_close(first.forecast(scenes[1], 3), alone.forecast(scenes[1], 3), atol=2e-3, rtol=0)


def test_lightning_needs_no_adapter(scenes):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = KINDS["memdnri"]()

        def training_step(self, x):
            return self.model(x).loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 1e-2)

    module, x = Module(), 1e3 * scenes[0]
    before = module.model(x).loss
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=15, accelerator="cpu", **quiet)
    trainer.fit(module, torch.utils.data.DataLoader(x, batch_size=8))
    assert module.model(x).loss < before - 0.1


def test_batches_reach_every_window_and_no_padding():
    frames = torch.arange(25.0)[:, None, None]
    batches = Batches(Trajectories.stack([frames, 100 + frames[:12]]), window=10, size=5, seed=0)
    drawn = [batches[step] for step in range(100)]
    assert all(mask.all() for _, mask in drawn)
    starts = {int(start) for x, _ in drawn for start in x[:, 0].flatten()}
    assert starts == {*range(16), 100, 101, 102}


@pytest.mark.parametrize(
    ("options", "words"),
    [({"steps": 0}, "steps"), ({"epochs": 2}, "both"), ({"seen": 14}, "fewer than")],
)
def test_bad_options_are_named(options, words, scenes):
    with pytest.raises(ValueError, match=words):
        trained("dnri", scenes, **options)


@pytest.mark.parametrize(("validations", "steps"), [(None, [2, 4, 6]), (2, [3, 6])])
def test_the_paper_recipe_validates_every_epoch_unless_told(validations, steps):
    model, x = DNRI(4, recipe="paper", hidden_size=4, edge_size=4), torch.randn(4, 3, 2, 4)
    history = fit(model, x, x, epochs=3, batch_size=2, validations=validations, progress=False)
    assert list(history.valid) == steps


def test_padding_before_a_validation_scene_changes_nothing(scenes):
    train, valid = scenes[0], scenes[1][:, :-2]
    padded = torch.cat([torch.full_like(valid, torch.nan)[:, :5], valid], 1)
    errors = []
    for scenes in valid, padded:
        torch.manual_seed(0)
        errors.append(fit(DNRI(4), train, scenes, steps=1, seen=3, progress=False).valid[1])
    assert errors[0] == pytest.approx(errors[1])


def test_validation_data_with_nothing_to_forecast_is_refused(scenes):
    train, valid = scenes
    valid[:, 3] = torch.nan
    with pytest.raises(ValueError, match=r"after 3 frames.*another seen"):
        fit(DNRI(4), train, valid, steps=1, seen=3, progress=False)
