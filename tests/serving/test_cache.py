"""The cache of entity features keeps what is used, within its limits."""

import tracemalloc

import pytest

from clickgate.config.serving import Serving
from clickgate.serving.lookup.cache import Cache


def test_it_holds_no_more_entries_than_its_limit_and_keeps_what_is_used():
    cache = Cache(Serving(cache_entries=10))
    cache.put({"hot": (1,)})
    for number in range(100):
        cache.put({str(number): (2,)})
        assert cache.get(["hot", "absent"]) == [(1,), None]
    assert cache.get([str(number) for number in range(100)]) == [None] * 91 + [(2,)] * 9


@pytest.mark.parametrize("limit", ["cache_entries", "cache_bytes"])
def test_a_limit_of_zero_switches_it_off(limit):
    cache = Cache(Serving(**{limit: 0}))
    cache.put({"a": (1,)})
    assert cache.get(["a"]) == [None]


@pytest.mark.parametrize(
    "entry",
    [
        lambda text: {text: (0.0, None)},
        lambda text: {("view", text, None): (0.0,)},
        lambda text: {text[-9:]: (0.0, [text])},
    ],
    ids=["in the key", "in the offline join's key", "in a list of values"],
)
@pytest.mark.parametrize(("length", "count"), [(10, 5_000), (100_000, 100)])
def test_its_memory_stays_within_the_limit_wherever_the_text_is(entry, length, count):
    cache = Cache(Serving(cache_bytes=500_000))
    tracemalloc.start()
    for number in range(count):
        cache.put(last := entry(f"{number:0{length}}"))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.3 * 500_000
    assert cache.get(list(last)) == list(last.values())


def test_huge_keys_push_nothing_out():
    cache = Cache(Serving(cache_bytes=2_000_000))
    cache.put({"ordinary": (1,)})
    cache.put({f"{number:01000000}": (2,) for number in range(5)})
    assert cache.get(["ordinary"]) == [(1,)]
