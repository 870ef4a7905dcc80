"""The paper recipe against the paper's equations, one edge, entity and frame at a time."""

import math

import pytest
import torch
from torch.nn.functional import elu, linear, relu
from torch.testing import assert_close

from memmods import NRI, MemDNRI
from tests.memory.literal import cosine, normalised_exp, paper_addresses, run_pool
from tests.models.kinds import PAPER, POOLS, stirred, walks

ENTITIES, TYPES = range(3), 3
PAIRS = [(i, j) for j in ENTITIES for i in ENTITIES if i != j]  # sender i, receiver j
PRINTED = {"addressing": "paper", "key_strength": False}


def affine(layer, *parts):
    return linear(torch.cat(parts), layer.weight, layer.bias)


def network(layers, activation, *parts):
    first, *others = (layer for layer in layers if isinstance(layer, torch.nn.Linear))
    x = affine(first, *parts)
    for layer in others:
        x = affine(layer, activation(x))
    return x


def embed(encoder, x):
    """Eq 4 to 7, with the public code's batch norm, mean and skip connection."""

    def f(stage, *parts):
        _, second, _, norm = getattr(encoder, f"{stage}_tail")
        h = elu(network([getattr(encoder, stage), second], elu, *parts))
        return (h - norm.running_mean) / (norm.running_var + 1e-5).sqrt() * norm.weight + norm.bias

    h1 = [f("node1", x[i]) for i in ENTITIES]
    e1 = {(i, j): f("edge1", h1[i], h1[j]) for i, j in PAIRS}
    h2 = [f("node2", sum(e1[i, j] for i in ENTITIES if i != j) / 2) for j in ENTITIES]
    return torch.stack([f("edge2", h2[i], h2[j], e1[i, j]) for i, j in PAIRS])


def messages(decoder, activation, h, z):
    """Eq 18 and 19. Type 0 sends nothing."""
    total = [0 for _ in ENTITIES]
    for (i, j), weights in zip(PAIRS, z, strict=True):
        for k in range(1, TYPES):
            f = decoder.messages.first[k - 1], decoder.messages.second[k - 1]
            total[j] = total[j] + weights[k] * activation(network(f, activation, h[i], h[j]))
    return total


def gru(cell, m, x, h):
    """Eq 20, whose gates see the message in place of the state, as in the public code."""
    r_m, i_m, n_m = affine(cell.from_messages, m).chunk(3)
    r_x, i_x, n_x = affine(cell.from_input, x).chunk(3)
    keep = (i_x + i_m).sigmoid()
    return (1 - keep) * (n_x + (r_x + r_m).sigmoid() * n_m).tanh() + keep * h


class EntMem:
    """One entity's pool (section 4.3.2)."""

    def __init__(self, layer):
        self.layer, self.pool = layer, list(layer.first_pool)
        self.read = torch.zeros_like(self.pool[0])
        self.writing = [float(n == 0) for n in range(layer.slots)]

    def access(self, query):
        interface = affine(self.layer.heads, query)
        numbers, key = iter(interface), interface[: self.layer.slot_size]

        def take(count):
            return torch.stack([next(numbers) for _ in range(count)])

        found = paper_addresses(take, self.pool, None, [None], self.writing, key_strength=False)
        _, self.writing, _, erase, add = found
        reading = normalised_exp([cosine(key, slot) for slot in self.pool])  # Eq 15
        self.read = sum(w * slot for w, slot in zip(reading, self.pool, strict=True))  # Eq 11
        pairs = zip(self.writing, self.pool, strict=True)
        self.pool = [(1 - w * erase) * slot + w * add for w, slot in pairs]  # Eq 12 and 13
        return network(self.layer.merge, elu, self.read, query)


def recurrent_means(decoder, x, z, memory):
    """Eq 16: the mean of each next frame, given true frames."""
    h, means = [x.new_zeros(decoder.size) for _ in ENTITIES], []
    pools = [EntMem(decoder.recurrence) for _ in ENTITIES] if memory else None
    for frame, relations in zip(x, z, strict=True):
        m = [total / (2 * (TYPES - 1)) for total in messages(decoder, torch.tanh, h, relations)]
        if memory:
            cell = decoder.recurrence.controller.cell
            h = [gru(cell, m[j], torch.cat([frame[j], pools[j].read]), h[j]) for j in ENTITIES]
            out = [pools[j].access(h[j]) for j in ENTITIES]
        else:
            out = h = [gru(decoder.recurrence, m[j], frame[j], h[j]) for j in ENTITIES]
        means.append(frame + torch.stack([network(decoder.output, relu, row) for row in out]))
    return torch.stack(means)


def mlp_means(decoder, x, z):
    pools, means = [EntMem(decoder.memory) for _ in ENTITIES], []
    for frame, relations in zip(x, z, strict=True):
        m = messages(decoder, relu, frame, relations)
        queries = [relu(affine(decoder.query[0], frame[j], m[j])) for j in ENTITIES]
        assert max(query.square().mean() for query in queries) < 16  # so none is scaled down
        out = [network(decoder.output, relu, pools[j].access(queries[j])) for j in ENTITIES]
        means.append(frame + torch.stack(out))
    return torch.stack(means)


def elbo(x, means, posterior, prior):
    """Eq 1 and 17, as means over entities or edges, and over time."""
    nll = ((x[1:] - means).square().sum(-1) / (2 * 5e-5) + math.log(2 * math.pi * 5e-5) / 2).mean()
    kl = (posterior * (posterior / prior).log()).sum(-1).mean()
    return nll + kl, nll, kl


def assert_same_loss(model, raw, expected):
    model.elbo.relation_weights = lambda logits: logits.softmax(-1)  # Eq 2 has its own test
    actual, weights = model(raw), list(model.parameters())
    assert_close(tuple(actual), expected)
    assert_close(*(torch.autograd.grad(loss[0], weights) for loss in (actual, expected)))


@pytest.mark.parametrize("decoder", ["recurrent", "mlp"])
def test_memdnri(decoder):
    model, raw = stirred(MemDNRI(4, TYPES, decoder=decoder, **PAPER, **POOLS)), walks(1, 6)
    x, source = model.frame.normalise(raw)[0], model.source
    edges = torch.stack([embed(source.encoder, frame) for frame in x[:-1]])
    everyone = torch.ones(edges.shape[:2], dtype=torch.bool)
    past, _ = run_pool(source.recurrence, edges, everyone, **PRINTED, conflict_normalisation=True)
    future = source.reverse.lstm(edges.flip(0))[0].flip(0)

    def head(layers, h):
        logits = [network(layers, elu, edge) for edge in h.flatten(0, 1)]
        return torch.stack(logits).softmax(-1).unflatten(0, h.shape[:2])

    prior = head(source.prior_head, past)  # Eq 9
    posterior = head(source.posterior_head, torch.cat([past, future], -1))  # section 4.2
    senders, receivers = zip(*PAIRS, strict=True)
    assert_close(model.relations(raw[:, :-1])[0][:, senders, receivers], prior)
    if decoder == "mlp":
        means = mlp_means(model.decoder, x[:-1], posterior)
    else:
        means = recurrent_means(model.decoder, x[:-1], posterior, memory=True)
    assert_same_loss(model, raw, elbo(x, means, posterior, prior))


@pytest.mark.parametrize("forced", [2, 50])
def test_nri(forced):
    model = stirred(NRI(4, TYPES, window=5, forced_frames=forced, no_relation_prior=0.8, **PAPER))
    x = model.frame.normalise(raw := walks(1, 6))[0]
    edges = embed(model.source.summary.encoder, x[:-1].transpose(0, 1).flatten(1))
    posterior = torch.stack([network(model.source.head, elu, edge) for edge in edges]).softmax(-1)
    given = x[:-1][:forced]
    while len(means := recurrent_means(model.decoder, given, [posterior] * len(given), False)) < 5:
        given = torch.cat([given, means[-1:]])
    assert_same_loss(model, raw, elbo(x, means, posterior, x.new_tensor([0.8, 0.1, 0.1])))


def test_the_merge_mlps_have_the_widths_of_section_4_5():
    model = MemDNRI(4, recipe="paper", device="meta")
    memories = model.source.recurrence, model.decoder.recurrence
    shapes = [tuple(memory.merge[n].weight.shape) for memory in memories for n in (0, 2)]
    assert shapes == [(256, 16 + 64), (256, 256), (256, 16 + 256), (256, 256)]


def test_each_training_sequence_draws_its_pools_and_evaluation_repeats():
    model = MemDNRI(4, **PAPER, **POOLS)
    for memory in model.source.recurrence, model.decoder.recurrence:
        first, second = memory.train().initial_state(2).pool
        assert not torch.equal(first, second)
        assert (memory.eval().initial_state(2).pool == memory.first_pool).all()
