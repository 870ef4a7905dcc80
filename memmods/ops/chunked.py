"""The priority rule in parallel over time.

The writes of a chunk wait in a buffer, where reads and later writes find them as they do slots.
When the chunk is full they compete for slots together, as the writers of one step do. Only that
contest goes chunk by chunk, and it needs no gradient. Everything else is one batch.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from memmods.ops.addressing import Writers
from memmods.ops.contest import Chunks, Entries, erasure_by_row, hold_contests
from memmods.ops.pool import PoolState
from memmods.ops.priority import (
    ABSENT,
    EMPTY,
    SAME_KEY,
    PriorityAddressing,
    Requests,
    keys_of,
    read_by_content,
)
from memmods.ops.recurrence import Carry, Inputs, full_precision
from memmods.ops.schedule import Schedule, count_steps, schedule


def unroll_chunks(
    rule: PriorityAddressing,
    normalise: bool,
    carry: Carry,
    inputs: Inputs,
    initial: PoolState | None,
    chunks: int | None,
    trace: bool,
    contests: Callable[..., Entries] = hold_contests,
) -> tuple[Carry, Tensor, Tensor]:
    """What ``recurrence.unroll`` returns. ``initial`` is the state after a reset, if there is one.

    ``chunks`` is as for ``schedule``. The weights of a trace are over the slots and then the
    buffer, which goes by step and then by writer.
    """
    assert inputs.interface is not None
    (pools, writers, size, _), (_, slots, slot_size) = carry.pending.shape, carry.memory.pool.shape
    steps, narrow = len(inputs.interface), carry.pending.dtype
    wide = torch.promote_types(narrow, torch.float32)
    state, pending = PoolState(*(x.to(wide) for x in carry.memory)), carry.pending.to(wide)
    interface = inputs.interface.to(wide).unflatten(1, (pools, writers)).transpose(0, 1)
    present = None if inputs.present is None else inputs.present.transpose(0, 1)
    never = torch.zeros(steps, pools, dtype=torch.bool, device=interface.device)
    plan = schedule(
        ~never if inputs.present is None else inputs.present.flatten(2).any(2),
        never if inputs.reset_pool is None else inputs.reset_pool[..., 0, 0],
        (pending[..., -1] > 0.5).any(1).sum(1),
        size,
        chunks,
    )
    with full_precision(interface):
        # A NaN must spoil later steps only, so it goes round the products that mix steps.
        spoilt = (0 * interface.detach()).sum((2, 3))
        heads = rule.split(interface.nan_to_num(0, 0, 0), slot_size, state.read_weights.shape[2])
        requests = rule.requests(heads, Writers(present, normalise), slots)
        initial = initial and PoolState(*(x.to(wide) for x in initial))
        state, pending, reads, weights = _run(
            state, pending, initial, requests, spoilt, plan, normalise, contests
        )
    (first,) = take(plan.row, (weights if trace else reads.flatten(-2)).flatten(1, 2))
    first = first.transpose(0, 1)
    second = first.new_zeros(steps, pools * writers, 0)
    if trace:
        places = plan.waiting[..., None] + _count(plan.step.shape[2], first)
        place = places.flatten(1).gather(1, plan.row)
        column = slots + writers * place.T.unsqueeze(-1) + _count(writers, first)
        second = column.unsqueeze(-1) == _count(first.shape[-1], first)
    memory = PoolState(*(x.to(narrow) for x in state))
    carry = carry._replace(memory=memory, pending=pending.to(narrow))
    return carry, first.to(narrow), second.to(narrow)


def _run(
    state: PoolState,
    pending: Tensor,
    initial: PoolState | None,
    requests: Requests,
    spoilt: Tensor,
    plan: Schedule,
    normalise: bool,
    contests: Callable[..., Entries],
) -> tuple[PoolState, Tensor, Tensor, Tensor]:
    """Returns the last state and pending writes, then the reads and their weights, by chunk.

    Shapes:
        pending: (pools, writers, chunk size, size + 2); each vector, how free it is and its age
        requests: each field starts (pools, time, writers)
        spoilt: (pools, time), NaN for a step whose input was not finite, else 0
        reads: (pools, chunks, rows, writers, heads, size)
        weights: the same, over the slots and then the buffer
    """
    size, slots, rows = pending.shape[2], state.pool.shape[1], _count(plan.step.shape[2], pending)
    ends = plan.new.cumsum(1).to(pending.dtype)
    starts, now = ends - plan.new, ends[:, -1:]
    clock, full = starts.unsqueeze(-1) + rows, plan.waiting + plan.new == size
    step = plan.step.clamp(max=requests.priority.shape[1] - 1)
    query, recency, vector, priority, overwrite, spoilt = take(step, *requests, spoilt)
    unused = rows >= plan.new.unsqueeze(-1)
    overwrite, spoilt = (
        overwrite.masked_fill(unused[..., None, None], 0),
        spoilt.masked_fill(unused, 0),
    )
    buffered, priority, written = _buffers(pending, vector, priority, plan, starts)

    # One table holds every vector: the pool, the pool after a reset, then the chunks' writes.
    pools = [state] if initial is None else [state, initial]
    table = torch.cat([*(each.pool for each in pools), buffered.flatten(1, 2)], 1)
    table_rows = _count(table.shape[0] * table.shape[1], table).view(table.shape[:2])
    table, first = table.flatten(0, 1), len(pools) * slots
    buffers = Entries(table_rows[:, first:].unflatten(1, priority.shape[1:]), priority, written)
    before = _entries(state, table_rows[:, :slots], starts[:, :1])
    restarted = initial and _entries(initial, table_rows[:, slots:first], starts)
    hidden = ABSENT * (written.unsqueeze(2) >= clock.unsqueeze(-1)).to(table.dtype)
    chunks = Chunks(
        keys_of(vector),
        overwrite + spoilt[..., None, None],
        pad(hidden, (slots, 0)) - SAME_KEY,
        plan.reset,
        full,
        ends,
    )
    held = contests(
        keys_of(table), Entries(*(x[:, 0] for x in before)), restarted, buffers, chunks, normalise
    )

    entries = _rows(table, torch.cat([held.row[:, :-1], buffers.row], 2))
    keys = keys_of(entries)
    erased = erasure_by_row(chunks.keys, overwrite, keys, chunks.bias, normalise)
    lost = erased.sum(2)
    buffers = buffers._replace(priority=priority - lost[..., slots:])
    offered = [EMPTY * each.free[:, 0] for each in pools] + [buffers.priority.flatten(1)]
    arrival = (held.row - buffers.row[:, :1, :1]) // buffers.row.shape[2] + 1
    if initial is not None:  # the slots of a reset arrive with it
        counts = count_steps(torch.ones_like(plan.reset.T), plan.reset.T)
        arrival = arrival.maximum((counts.total - counts.since_reset).T.unsqueeze(-1))
    kept = _priorities(
        held, torch.cat(offered, 1).flatten(), lost[..., :slots], arrival.clamp(min=0)
    )

    # A read sees what was written before its step, less what was erased before it.
    earlier = (rows[:, None] > rows).to(table.dtype)
    start = torch.cat([kept[:, :-1], priority], 2).unsqueeze(2) + SAME_KEY
    priorities = ((-earlier) @ erased).add_(chunks.bias).add_(start)
    age = clock.unsqueeze(-1) - torch.cat([held.written[:, :-1], written], 2).unsqueeze(2)
    scores = (query.flatten(2, 4) @ keys.mT).unflatten(2, query.shape[2:5])
    weights = read_by_content(
        scores + priorities[:, :, :, None, None],
        recency.unsqueeze(-1),
        age.clamp_min_(1).log_()[:, :, :, None, None],
    )
    reads = (weights.flatten(2, 4) @ entries).unflatten(2, query.shape[2:5])
    reads = reads + pad(spoilt.cumsum(2), (1, 0))[..., :-1, None, None, None]

    state = state._replace(
        pool=_rows(table, held.row[:, -1]),
        free=kept[:, -1:] / EMPTY,
        age=now.unsqueeze(-1) - held.written[:, -1:],
    )
    waiting = buffered, buffers.priority, written
    return state, _pending(waiting, plan.last, full, now, size), reads, weights


def take(index: Tensor, *values: Tensor) -> list[Tensor]:
    """For each pool, the items on the second axis of each that ``index``, (pools, ...), lists."""
    pools, count = values[0].shape[:2]
    index = index + count * _count(pools, index).view(-1, *[1] * (index.dim() - 1))
    return [_rows(part.flatten(0, 1), index) for part in values]


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.flatten()).unflatten(0, index.shape)


def _count(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, device=like.device)


def _entries(state: PoolState, rows: Tensor, now: Tensor) -> Entries:
    """The slots of ``state``, as of each of the times ``now``: (pools, times, slots)."""
    written = now.unsqueeze(-1) - state.age.round().clamp(min=1)
    return Entries(
        rows.unsqueeze(1).expand_as(written), (EMPTY * state.free).expand_as(written), written
    )


def _priorities(held: Entries, offered: Tensor, lost: Tensor, arrival: Tensor) -> Tensor:
    """``held.priority`` with its gradient: what a write offered, less what its slot lost since.

    The value is the contest's, as the difference of two long sums is less exact.
    """
    lost = pad(lost.cumsum(1), (0, 0, 1, 0))
    priority = _rows(offered, held.row) - (lost - lost.gather(1, arrival))
    return held.priority + (priority - priority.detach())


def _buffers(
    pending: Tensor, vector: Tensor, priority: Tensor, plan: Schedule, starts: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The vector, priority and time of each chunk's writes, after any from an earlier call."""
    (_, chunks, rows), size = plan.step.shape, pending.shape[2]
    place = torch.arange(size, device=pending.device)
    row = place - plan.waiting.unsqueeze(-1)
    first_rows = size + rows * torch.arange(chunks, device=row.device)[:, None]
    source = torch.where(row < 0, place, first_rows + row.clamp(max=rows - 1))
    old_vector, old_free, _ = pending.transpose(1, 2).split([vector.shape[-1], 1, 1], -1)
    pairs = (old_vector, vector), (EMPTY * old_free.squeeze(-1), priority)
    vector, priority = take(source, *(torch.cat([old, new.flatten(1, 2)], 1) for old, new in pairs))
    priority = priority.where((row < plan.new.unsqueeze(-1)).unsqueeze(-1), ABSENT)
    written = (starts.unsqueeze(-1) + row).unsqueeze(-1).expand_as(priority)
    return vector.flatten(2, 3), priority.flatten(2), written.flatten(2)


def _pending(
    buffers: tuple[Tensor, ...], last: Tensor, full: Tensor, now: Tensor, size: int
) -> Tensor:
    """The buffer of each pool's last chunk, unless that was committed. Unused rows are zero."""
    vector, priority, written = take(last, *buffers)
    age = now - written
    waits = (age > 0) & ~full.gather(1, last[:, None])
    priority = priority.clamp(min=ABSENT)
    vector = vector.where((priority > ABSENT).unsqueeze(-1), 0)
    rows = torch.cat([vector, (priority / EMPTY).unsqueeze(-1), age.unsqueeze(-1)], -1)
    return rows.where(waits.unsqueeze(-1), 0).unflatten(1, (size, -1)).transpose(1, 2)
