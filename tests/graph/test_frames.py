import pytest
import torch
from torch.testing import assert_close

from memmods import DNRI, data, load, save
from memmods.graph import AbsoluteFrame, RelativeFrame
from memmods.graph.blocks import PairLinear
from memmods.graph.edges import to_square
from tests.models.kinds import PAPER, walks


def test_pair_linear_is_a_linear_layer_on_the_concatenation():
    layer, nodes, edges = PairLinear(3, 2, 5), torch.randn(1, 1, 4, 3), torch.randn(1, 1, 4, 3, 2)
    out = layer(nodes, edges)[0, 0]
    for receiver in range(4):
        for other, sender in enumerate(s for s in range(4) if s != receiver):
            joined = [nodes[0, 0, sender], nodes[0, 0, receiver], edges[0, 0, receiver, other]]
            assert_close(out[receiver, other], layer.weight @ torch.cat(joined) + layer.bias)


def test_square_relations_are_sender_then_receiver():
    edges = torch.tensor([[0.25, 0.75], [1.0, 0.0]]).view(1, 1, 2, 1, 2)
    assert to_square(edges, None)[0, 0, ..., 1].tolist() == [[0, 0], [0.75, 0]]


@pytest.mark.parametrize("velocities", [True, False])
def test_change_undoes_advance(velocities):
    x = torch.randn(3, 12, 2, 4).double() if velocities else walks(3, 12, 2)
    frame = RelativeFrame(4, velocities, horizon=5).double()
    frame.calibrate(x, torch.ones(3, 12, 2, dtype=torch.bool))
    x = frame.normalise(x)
    origin, future = (
        frame.observe(x[:, :6], None, None)[0].origin[:, -1],
        x[:, 6:11].transpose(1, 2),
    )
    assert_close(frame.advance(origin, frame.change(origin, future)), future)


@pytest.mark.parametrize(("name", "dt", "lead"), [("particles", 1, 1), ("springs", 0.1, 0.05)])
def test_the_integrator_is_read_from_the_data(name, dt, lead):
    scenes = data.particles().train if name == "particles" else data.springs(5)
    frame = RelativeFrame(4, velocities=True)
    frame.calibrate(scenes.x, scenes.mask)
    ratio = frame.scale[0] / frame.scale[2]
    assert float(frame.kinematics.dt * ratio) == pytest.approx(dt, rel=0.01)
    assert float(frame.kinematics.lead * ratio) == pytest.approx(lead, rel=0.05)


class Centred(AbsoluteFrame):
    def observe(self, x, mask, state):
        scene, state = super().observe(x, mask, state)
        return scene._replace(nodes=x - x.mean(2, keepdim=True)), state


def test_a_frame_of_ones_own_is_used_and_asked_for_on_loading(tmp_path):
    model, x = DNRI(4, frame=Centred(4), **PAPER), walks().float()
    forecast = model.forecast(x, 3).trajectory
    assert_close(model.forecast(x + 2, 3).trajectory, forecast + 2, atol=1e-4, rtol=0)
    save(model, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="frame=Centred"):
        load(tmp_path / "model.pt")
    assert_close(load(tmp_path / "model.pt", frame=Centred(4)).forecast(x, 3).trajectory, forecast)
