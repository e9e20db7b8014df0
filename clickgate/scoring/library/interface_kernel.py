"""The functions of `clickgate.h`. Every argument is one word.

A running call holds a seat. The seat gives it its scratch space, and names the bundle that it reads. So a
swap knows when the old bundle is free, and no call ever waits for a swap. See Michael (2004), "Hazard
Pointers: Safe Memory Reclamation for Lock-Free Objects".
"""

import numpy as np

from clickgate.runtime.native import atomics, libc
from clickgate.runtime.native.hashing import mix
from clickgate.runtime.native.jit import inline, outline
from clickgate.runtime.native.memory import address_of, on_stack, write
from clickgate.scoring.library import loading_kernel as loading
from clickgate.scoring.library.layout_kernel import Status, bundle_at
from clickgate.scoring.library.loading_kernel import CALLS, word
from clickgate.scoring.library.scoring_kernel import COLUMN_BYTES, Call, score_call

_AT_CURRENT, _AT_COLUMNS, _AT_COLUMN_COUNT, _AT_OBJECTIVES, _AT_OBJECTIVE_COUNT = range(5)
_SEAT_BYTES = 128
"""A model's own words take this much, and then each seat. CPUs fetch cache lines in pairs."""
_RESULT_WORDS = 5


@inline
def _seat(model: int, number: int) -> int:
    return model + (1 + number) * _SEAT_BYTES


@inline
def _keep_names(model: int, index: int, names: int, count: int) -> int:
    """Copy names into the model's words from `index` on, and return a status."""
    copies = libc.calloc(count + 1, 8)
    write(model, index, copies)
    for place in range(count * (copies != 0)):
        if not word(names, place):
            return Status.BAD_ARGUMENT.value
        write(copies, place, libc.strdup(word(names, place)))
        write(model, index + 1, place + 1)
        if not word(copies, place):
            return Status.NO_MEMORY.value
    return Status.OK.value if copies else Status.NO_MEMORY.value


@outline
def close(model: int) -> int:
    if model:
        loading.unload(word(model, _AT_CURRENT))
        for index in (_AT_COLUMNS, _AT_OBJECTIVES):
            for place in range(word(model, index + 1)):
                libc.free(word(word(model, index), place))
            libc.free(word(model, index))
        libc.free(model)
    return Status.OK.value


@outline
def reload(model: int, path: int) -> int:
    if not (model and path):
        return Status.BAD_ARGUMENT.value
    loaded = loading.new_loaded()
    if not loaded:
        return Status.NO_MEMORY.value
    columns, objectives = word(model, _AT_COLUMNS), word(model, _AT_OBJECTIVES)
    status = loading.load(
        loaded, path, columns, word(model, _AT_COLUMN_COUNT), objectives, word(model, _AT_OBJECTIVE_COUNT)
    )
    spare = loaded if status else atomics.exchange(model + 8 * _AT_CURRENT, loaded)
    for number in range(CALLS * (spare != 0)):
        while atomics.load(_seat(model, number)) == spare:
            libc.sched_yield()
    loading.unload(spare)
    return status


@outline
def open_model(
    opened: int, path: int, columns: int, column_count: int, objectives: int, objective_count: int
) -> int:
    if (
        not (opened and columns)
        or min(column_count, objective_count) < 0
        or (objective_count and not objectives)
    ):
        return Status.BAD_ARGUMENT.value
    write(opened, 0, 0)
    model = libc.calloc(1 + CALLS, _SEAT_BYTES)
    if not model:
        return Status.NO_MEMORY.value
    status = _keep_names(model, _AT_COLUMNS, columns, column_count)
    status = status or _keep_names(model, _AT_OBJECTIVES, objectives, objective_count)
    status = status or reload(model, path)
    for place in range(objective_count * (status == 0)):
        if word(word(word(model, _AT_CURRENT), loading.AT_OUTPUTS), place) < 0:
            status = Status.NO_SUCH_OBJECTIVE.value
    if status:
        close(model)
    else:
        write(opened, 0, model)
    return status


@inline
def _take_a_seat(model: int, stack: int) -> tuple[int, int]:
    """The seat's number and the current bundle. A thread's stack mostly leads it to the same seat."""
    number = np.int64(mix(np.uint64(stack >> 20)) % np.uint64(CALLS))
    while True:
        loaded = atomics.load(model + 8 * _AT_CURRENT)
        if not atomics.claim(_seat(model, number), loaded):
            number = (number + 1) % CALLS
            if number == 0:
                libc.sched_yield()
        elif atomics.load(model + 8 * _AT_CURRENT) == loaded:
            return number, loaded  # type: ignore[return-value]
        else:
            atomics.exchange(_seat(model, number), 0)


@inline
def _are_whole(columns: int, count: int, rows: int) -> bool:
    for column in range(columns, columns + count * COLUMN_BYTES, COLUMN_BYTES):
        values, has_one_kind = word(column, 2), (word(column, 0) == 0) != (word(column, 1) == 0)
        if values != 0 and not (has_one_kind and (values == 1 or values == rows)):
            return False
    return True


@outline
def score(model: int, columns: int, rows: int, scores: int, result: int) -> int:
    is_given = model and columns and rows >= 0 and (scores or not rows)
    if not (is_given and _are_whole(columns, word(model, _AT_COLUMN_COUNT), rows)):
        return Status.BAD_ARGUMENT.value
    spare_result = address_of(on_stack(_RESULT_WORDS, np.int64))
    number, loaded = _take_a_seat(model, spare_result)
    root = word(loaded, loading.AT_ROOT)
    call = Call(
        root,
        word(loaded, loading.AT_BASE),
        word(loaded, loading.AT_SCRATCH) + number * bundle_at(root).scratch.size,
        columns,
        word(loaded, loading.AT_SOURCES),
        word(loaded, loading.AT_OUTPUTS),
        max(word(model, _AT_OBJECTIVE_COUNT), 1),
        rows,
        scores,
        result if result else spare_result,
    )
    status = score_call(call)
    atomics.exchange(_seat(model, number), 0)
    return status
