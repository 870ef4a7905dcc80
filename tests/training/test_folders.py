"""A folder belongs to one run, and ``fit`` never hands back worse than it was given."""

from operator import eq, lt

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from memmods import NRI, evaluate, fit, load
from memmods.data import Trajectories
from tests.models.kinds import KINDS, PAPER, walks


@pytest.fixture
def train(tmp_path):
    x = walks(batch=4).float()

    def train(model=None, seed=0, **options):
        torch.manual_seed(seed)
        model = model or KINDS["dnri"]()
        fit(model, x, x, steps=4, folder=tmp_path, progress=False, **options)
        return model

    return train


def jitter(size):
    return lambda x: x + size * torch.randn_like(x)


def test_other_starting_weights_are_refused_and_left_alone(train, tmp_path):
    finished, other = train(), KINDS["dnri"]()
    weights, file = (
        [p.clone() for p in other.parameters()],
        (tmp_path / "checkpoint.pt").read_bytes(),
    )
    with pytest.raises(FileExistsError, match=r"other starting weights.*memmods\.load"):
        train(other)
    assert_close(list(other.parameters()), weights)
    assert (tmp_path / "checkpoint.pt").read_bytes() == file
    for same in None, finished, load(tmp_path / "checkpoint.pt"):
        assert_close(train(same).state_dict(), finished.state_dict())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda model: model.calibrate(9 * walks()), "starting weights"),
        (lambda model: model.source.requires_grad_(False), "frozen weights"),
        (lambda model: model.double(), "dtype"),
    ],
)
def test_a_model_changed_in_another_way_is_refused(train, change, words):
    train()
    torch.manual_seed(0)
    change(model := KINDS["dnri"]())
    with pytest.raises(FileExistsError, match=words):
        train(model)


def test_nris_window_is_not_mistaken_for_that_of_training(train):
    train(NRI(4, window=5, **PAPER))
    with pytest.raises(FileExistsError, match="another model window"):
        train(NRI(4, window=6, **PAPER))


def test_an_interrupted_model_goes_on_with_its_run(train):
    torch.manual_seed(0)
    model, lives = KINDS["dnri"](), iter(range(3))
    with pytest.raises(StopIteration):
        train(model, augment=lambda x: (next(lives), x)[1], validations=1)
    assert_close(
        *(train(m, augment=lambda x: x, validations=1).state_dict() for m in (model, None))
    )


@pytest.mark.parametrize("other", [None, jitter(0.011), lambda x: x.flip(2), lambda x: x[:, :, :2]])
def test_another_augment_is_refused(train, other):
    train(augment=jitter(0.01))
    with pytest.raises(FileExistsError, match="another augment"):
        train(augment=other)
    train(augment=jitter(0.01))


def test_an_augment_that_no_seed_decides_is_known_by_its_name(train):
    def unseeded(x):
        return x * np.random.default_rng().uniform(0.9, 1.1)

    assert_close(*(train(augment=unseeded).state_dict() for _ in range(2)))
    with pytest.raises(FileExistsError, match="another augment"):
        train(augment=lambda x: unseeded(x))


def test_a_folder_in_use_is_refused_and_its_run_goes_on(train, tmp_path):
    def second_run(x):
        with pytest.raises(FileExistsError, match="in use by another run"):
            train()
        return x

    train(augment=second_run)
    assert len(torch.load(tmp_path / "checkpoint.pt")["history"]["train"]) == 4


def test_a_damaged_checkpoint_is_refused(train, tmp_path):
    train()
    whole = (path := tmp_path / "checkpoint.pt").read_bytes()
    path.write_bytes(whole[:40_000] + bytes(4096) + whole[44_096:])
    with pytest.raises(ValueError, match="damaged"):
        train()


@pytest.mark.parametrize(
    "kind, options, compare",
    [("memdnri", {"fallback": False}, lt), ("paper dnri", {}, lt), ("memdnri", {}, eq)],
)
def test_a_trained_model_keeps_its_weights_if_no_later_ones_are_better(kind, options, compare):
    """Ruined weights score worse, or just the same where the forecast is all the fallback's."""
    model, x, valid = KINDS[kind](), walks(batch=8).float(), Trajectories(walks(batch=4).float())
    model = type(model)(**model.keywords() | options) if options else model
    fit(model, x, valid, steps=10, progress=False)
    before, weights = evaluate(model, valid, 7, 4), [p.clone() for p in model.parameters()]
    history = fit(model, x[:1], valid, steps=5, learning_rate=3, progress=False)
    assert history.best_step == 0 and compare(history.valid[0], history.valid[5])
    assert_close(list(model.parameters()), weights, rtol=0, atol=0)
    assert_close(evaluate(model, valid, 7, 4), before)


@pytest.mark.parametrize(
    "rates", [{"learning_rate": 0}, {"weight_decay": -1}, {"learning_rate": np.nan}]
)
def test_a_rate_that_cannot_train_is_refused(train, rates):
    with pytest.raises(ValueError, match="learning_rate above 0"):
        train(**rates)
