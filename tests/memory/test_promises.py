"""What the interface promises, over random sizes, controllers, masks and resets."""

import copy

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from memmods import MemoryState, SharedAddressedMemory
from tests.memory.cases import assert_same, cases, each_kind, gradients

SHARED_PARTS = ("pool", "free", "age")


def pick_entities(layer, state, index):
    shared = SHARED_PARTS if isinstance(layer, SharedAddressedMemory) else ()
    parts = state._asdict().items()
    return MemoryState(*(part if name in shared else part[:, index] for name, part in parts))


@each_kind
@given(data=st.data())
def test_steps_and_split_calls_equal_one_call(kind, data):
    layer, x, mask, reset = data.draw(cases(kind))
    reset = data.draw(st.sampled_from([None, reset, reset[:, :, 0]]))
    whole = layer(x, mask=mask, reset=reset)

    def flags(when):
        return {"mask": mask[:, when], "reset": None if reset is None else reset[:, when]}

    state, outputs = None, []
    for t in range(x.shape[1]):
        y, state = layer.step(x[:, t], state, **flags(t))
        outputs.append(y)
    assert_same((torch.stack(outputs, 1), state), whole)

    cut = data.draw(st.integers(1, x.shape[1] - 1))
    early, state = layer(x[:, :cut], **flags(slice(cut)))
    late, state = layer(x[:, cut:], state, **flags(slice(cut, None)))
    chunked = torch.cat([early, late], 1), state
    assert_same(chunked, whole)
    assert_same(*(gradients([y, s.pool], layer.parameters()) for y, s in (chunked, whole)))


@each_kind
@given(data=st.data())
def test_a_batch_row_depends_on_no_other(kind, data):
    layer, x, mask, reset = data.draw(cases(kind))
    y, state = layer(x, mask=mask, reset=reset)
    assert_same(layer(x[1:2], mask=mask[1:2], reset=reset[1:2]), (y[1:2], state.index_select([1])))


@each_kind
@given(data=st.data())
def test_padding_with_nan_changes_no_output_state_or_gradient(kind, data):
    layer, x, mask, _ = data.draw(cases(kind))
    batch, steps, entities = mask.shape
    y, state = layer(x, mask=mask)

    present = torch.zeros(batch, 2 * steps + 1, entities + 2, dtype=torch.bool)
    real = slice(None), slice(1, None, 2), slice(1, -1)
    present[real] = mask
    padded = x.new_full((*present.shape, 3), torch.nan)
    padded[present] = x[mask]
    padded_y, padded_state = layer(padded.requires_grad_(), mask=present)

    assert_same((padded_y[real], pick_entities(layer, padded_state, slice(1, -1))), (y, state))
    assert (padded_y[~present] == 0).all()
    d_x, *d_weights = gradients([padded_y[real]], [padded, *layer.parameters()])
    assert_same(d_weights, gradients([y], layer.parameters()))
    assert (d_x[~present] == 0).all() and d_x.isfinite().all()


@each_kind
@given(data=st.data())
def test_an_absent_step_keeps_the_state_exactly(kind, data):
    layer, x, mask, _ = data.draw(cases(kind))
    _, state = layer(x, mask=mask)
    _, after = layer(x, state, mask=torch.zeros(x.shape[:2], dtype=torch.bool))
    torch.testing.assert_close(after, state, rtol=0, atol=0)


@each_kind
@given(data=st.data())
def test_reordering_entities_reorders_the_output(kind, data):
    layer, x, mask, reset = data.draw(cases(kind))
    order = torch.arange(x.shape[2]).roll(1)
    y, state = layer(x, mask=mask, reset=reset)
    moved = layer(x[:, :, order], mask=mask[:, :, order], reset=reset[:, :, order])
    assert_same(moved, (y[:, :, order], pick_entities(layer, state, order)))


@each_kind
@given(data=st.data())
def test_resetting_a_row_starts_a_new_sequence(kind, data):
    layer, x, mask, _ = data.draw(cases(kind))
    t = data.draw(st.integers(1, x.shape[1] - 1))
    reset = torch.zeros(x.shape[:2], dtype=torch.bool)
    reset[0, t] = True
    y, state = layer(x, mask=mask, reset=reset)
    assert_same((y[:1, t:], state.index_select([0])), layer(x[:1, t:], mask=mask[:1, t:]))
    assert_same(y[1:], layer(x[1:], mask=mask[1:])[0])


@each_kind
@given(data=st.data())
def test_resetting_an_entity_replaces_it_with_a_newcomer(kind, data):
    layer, x, mask, _ = data.draw(cases(kind))
    t = data.draw(st.integers(1, x.shape[1] - 1))
    reset = torch.zeros_like(mask)
    reset[:, t, 0] = True
    y, _ = layer(x, mask=mask, reset=reset)

    relay = torch.cat([mask, mask[:, :, :1]], 2)
    relay[:, t:, 0] = relay[:, :t, -1] = False
    expected, _ = layer(torch.cat([x, x[:, :, :1]], 2), mask=relay)
    assert_same(y[:, :, 0], expected[:, :, 0] + expected[:, :, -1])
    assert_same(y[:, :, 1:], expected[:, :, 1:-1])


@each_kind
@given(data=st.data())
def test_a_call_changes_nothing_and_repeats_exactly(kind, data):
    layer, x, mask, _ = data.draw(cases(kind))
    state = layer(x)[1].detach()
    before = copy.deepcopy((x, state, layer.state_dict()))
    first = layer(x, state, mask)
    first[0].sum().backward()
    torch.testing.assert_close((x, state, layer.state_dict()), before, rtol=0, atol=0)
    for again in layer, copy.deepcopy(layer).eval():
        torch.testing.assert_close(again(x, state, mask), first, rtol=0, atol=0)


@each_kind
@given(data=st.data())
def test_no_entity_axis_means_one_entity(kind, data):
    layer, x, mask, reset = data.draw(cases(kind))
    flags = {"mask": mask[:, :, 0], "reset": reset[:, :, 0]}
    y, state = layer(x[:, :, :1], **flags)
    assert_same(layer(x[:, :, 0], **flags), (y[:, :, 0], state))
    assert_same(layer.step(x[:, 0, 0], state)[0], layer(x[:, :1, :1], state)[0][:, 0, 0])


@each_kind
@given(data=st.data())
def test_a_packed_batch_equals_its_sequences_run_alone(kind, data):
    layer, x, _, _ = data.draw(cases(kind))
    x = data.draw(st.sampled_from([x[:, :, 0], x]))
    lengths = torch.randint(1, x.shape[1] + 1, (len(x),))
    start = layer(x)[1]
    packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    y, state = layer(packed, start)
    assert torch.equal(y.sorted_indices, packed.sorted_indices)
    y, _ = pad_packed_sequence(y, batch_first=True)
    for row, length in enumerate(lengths):
        alone = layer(x[[row], :length], start.index_select([row]))
        assert_same((y[[row], :length], state.index_select([row])), alone)


@each_kind
@given(data=st.data())
def test_a_trace_explains_the_read_and_shows_every_write(kind, data):
    layer, x, mask, _ = data.draw(cases(kind))
    trace = layer.trace(x, mask=mask)
    assert (trace.read[~mask] == 0).all() and (trace.write[~mask] == 0).all()
    assert (trace.read >= 0).all() and (trace.read.sum(-1) <= 1 + 1e-5).all()
    if layer.addressing.name != "priority":  # which may find nothing, and may decline a write
        assert_same(trace.read[mask].sum(-1), x.new_ones(trace.read[mask].shape[:-1]))
        assert (trace.write[mask].sum(-1) > 0).all()
    assert (trace.write.sum(2 if kind is SharedAddressedMemory else 3) <= 1 + 1e-5).all()

    _, before = layer(x[:, :-1], mask=mask[:, :-1])
    y, after = layer.step(x[:, -1], before, mask[:, -1])
    pool, waiting = before.pool, before.pending[..., : layer.slot_size]
    if kind is SharedAddressedMemory:
        pool, waiting = pool[:, None], waiting.transpose(1, 2).flatten(1, 2)[:, None]
    present = mask[:, -1]
    if layer.chunk_size:
        found = (trace.read[:, -1] @ torch.cat([pool, waiting], 2)).flatten(2)
        assert_same(layer.merge(torch.cat([found, x[:, -1]], 2))[present], y[present])
    else:
        assert_same((trace.read[:, -1] @ pool).flatten(2)[present], after.readout[present])
