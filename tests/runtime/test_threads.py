import itertools
import time

import pytest

from clickgate.runtime.threads import in_parallel, one_ahead

STREAMS = [one_ahead, lambda items: in_parallel(lambda item: time.sleep(item % 2 / 100) or item, items)]


@pytest.mark.parametrize("stream", STREAMS)
def test_items_keep_their_order_and_few_are_taken_early(stream):
    endless = itertools.count()
    taken = stream(endless)

    assert list(itertools.islice(taken, 20)) == list(range(20))
    taken.close()
    assert next(endless) <= 25
    assert list(stream(iter(range(3)))) == [0, 1, 2]


@pytest.mark.parametrize("stream", STREAMS)
def test_an_error_reaches_the_caller(stream):
    with pytest.raises(ZeroDivisionError):
        list(stream(1 // number for number in (2, 1, 0)))
