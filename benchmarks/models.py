"""Time the models beside the public dNRI code: a training step, and a forecast.

The peer is github.com/cgraber/cvpr_dNRI. It is timed when `import dnri` works.
"""

import argparse
import contextlib
import importlib.util
import io
from functools import partial

import torch
from tabulate import tabulate
from timing import compare

from memmods import DNRI, MemDNRI
from memmods.backends.graphs import WARM_UP, replayed

# batch, time, entities, features, edge types
SHAPES = {
    "particles": (16, 50, 3, 4, 2),
    "basketball": (128, 40, 5, 4, 2),
    "mocap": (8, 50, 31, 6, 4),
}
PEER = "public dNRI"


def public_dnri(entities, features, edge_types, device):
    """The peer at the paper's sizes, with the recurrent decoder."""
    from dnri.models.dnri import DNRI as Public

    settings = {
        "num_vars": entities,
        "input_size": features,
        "num_edge_types": edge_types,
        "gpu": device != "cpu",
        "encoder_dropout": 0.0,
        "encoder_hidden": 256,
        "encoder_rnn_hidden": 64,
        "encoder_rnn_type": "lstm",
        "encoder_mlp_num_layers": 3,
        "encoder_mlp_hidden": 128,
        "prior_num_layers": 3,
        "prior_hidden_size": 128,
        "decoder_hidden": 256,
        "decoder_dropout": 0.0,
        "skip_first": True,
        "gumbel_temp": 0.5,
        "nll_loss_type": "gaussian",
        "prior_variance": 5e-5,
        "normalize_nll": True,
        "normalize_kl": True,
    }
    with contextlib.redirect_stdout(io.StringIO()):
        return Public(settings).to(device)


def job(task, name, model, x):
    """Forward and backward over ``x``, or a forecast of its second half from its first."""
    seen, steps = x[:, : x.shape[1] // 2], x.shape[1] // 2

    def train(x):
        model.train().zero_grad()
        loss = model.calculate_loss(x, is_train=True)[0] if name == PEER else model(x).loss
        loss.backward()

    @torch.no_grad()
    def forecast():
        (model.eval().predict_future if name == PEER else model.forecast)(seen, steps)

    if task == "forecast":
        return forecast
    return partial(train, x) if name == PEER else partial(replayed, model, task, train, x)


def measure(shape, task, args):
    batch, time, entities, features, edge_types = SHAPES[shape]
    torch.manual_seed(0)
    x = torch.randn(args.batch or batch, time, entities, features, device=args.device)
    ours = {
        "DNRI, paper": DNRI(features, edge_types, recipe="paper"),
        "MemDNRI, paper": MemDNRI(features, edge_types, recipe="paper"),
        "MemDNRI, default": MemDNRI(features, edge_types),
    }
    models = {name: model.to(args.device) for name, model in ours.items()}
    for model in models.values():
        model.calibrate(x)
        model.direct = False  # as in fit, no training batch is spent on choosing it
    if importlib.util.find_spec("dnri"):
        models[PEER] = public_dnri(entities, features, edge_types, args.device)
    jobs = {name: job(task, name, model, x) for name, model in models.items()}
    warm_up = WARM_UP if x.is_cuda else 0
    timings = compare(jobs, args.rounds, args.device, warm_up, memory=not args.no_memory)
    for name, timing in timings.items():
        yield {
            "shape": f"{shape}, batch {len(x)}",
            "task": task,
            "model": name,
            "ms": f"{1e3 * timing.median:,.0f}",
            "first call, ms": f"{1e3 * timing.first:,.0f}",
            "times faster": f"{timings[PEER].over(timing):.2f}" if PEER in timings else "",
            "peak MB": f"{timing.peak / 1e6:,.0f}" if timing.peak else "",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--task", nargs="+", default=["train", "forecast"])
    parser.add_argument("--batch", type=int, help="in place of each shape's own")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-memory", action="store_true", help="skip the extra profiled call")
    args = parser.parse_args()
    if not importlib.util.find_spec("dnri"):
        print("`import dnri` fails, so the public code is not timed; put a clone on PYTHONPATH.")
    rows = [row for shape in args.shape for task in args.task for row in measure(shape, task, args)]
    print(tabulate(rows, "keys", tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
