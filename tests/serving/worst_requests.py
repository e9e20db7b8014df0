"""The requests that cost a worker most, each as large as the default limits allow or just past them."""

import json
from itertools import count, islice

from clickgate.ingestion.sources.simulator import START

ROWS, MEGABYTE, WIDE = 10_000, 1 << 20, "\U0001f600"
"""One `WIDE` character makes Python hold each character of its string in four bytes."""
ADS = [{"ad_id": f"ad-{number}"} for number in range(ROWS)]
MANY = [f"v{number}" for number in range(10_000)]
PRICES = [{"price": number} for number in range(ROWS)]
NOW_AND_THEN = [{"time": START.timestamp() + 3_600 + number} for number in range(ROWS)]


def rank(context, candidates=ADS):
    return "/rank", {"context": context, "candidates": candidates}


def predict(row, rows=ROWS):
    return "/predict", {"rows": [row(number) for number in range(rows)]}


def overridden(name, cell):
    """All candidates but one share the context's cell."""
    return rank({name: cell}, [{name: "a"}, *ADS[1:]])


def names(prefix=""):
    return (f"{prefix}{number:x}" for number in count())


def pairs(rows, each, prefix="", value=1.5):
    fresh = names(prefix)
    return predict(lambda _: {"pairs": dict.fromkeys(islice(fresh, each), value)}, rows)


def wide(number, length):
    return f"{WIDE}{number}".ljust(length, "x")


ANSWERED = {
    "a long cell in the context": lambda: rank({"site": "x" * MEGABYTE}),
    "many values in the context": lambda: rank({"interests": MANY}),
    "many pairs in the context": lambda: rank({"pairs": dict.fromkeys(MANY, 0.5)}),
    "a long vector in the context": lambda: rank({"look": [0.5] * 10_000}),
    "a long key in the context": lambda: rank({"user_id": "x" * MEGABYTE}),
    "a long logged cell in the context": lambda: rank({"note": "x" * (MEGABYTE - 1)}),
    "a long cell that an expression reads": lambda: rank({"placement": "x" * 50_000}),
    "many values that an expression reads": lambda: rank({"seen": MANY[:2_000]}),
    "a long cell that one candidate overrides": lambda: overridden("site", WIDE + "x" * 50_000),
    "many values that one candidate overrides": lambda: overridden("interests", MANY[:2_000]),
    "many pairs that one candidate overrides": lambda: overridden("pairs", dict.fromkeys(MANY[:2_000], 1)),
    "a long logged cell that one candidate overrides": lambda: overridden("note", "x" * (MEGABYTE - 1)),
    "a context of many megabytes": lambda: rank(dict.fromkeys(("site", "user_id"), "x" * (2 * MEGABYTE - 9))),
    "long vectors": lambda: predict(lambda n: {"look": [n + 0.5] * 10_000}, 74),
    "a long id in the context": lambda: rank({"impression_id": wide(0, 1_000)}),
    "long keys of two columns": lambda: rank({"country": wide(0, 1_600)}, PRICES),
    "long derived values": lambda: rank({"device": wide(0, 1_600)}, PRICES),
    "long ids": lambda: rank({}, [{"impression_id": wide(n, 1_000)} for n in range(ROWS)]),
    "long keys": lambda: predict(lambda n: {"ad_id": wide(n, 1_500)}),
    "long keys of earlier rows": lambda: predict(
        lambda n: {"user_id": "user-0", "ad_id": wide(n, 750), **NOW_AND_THEN[n]}
    ),
    "long cells to be trimmed": lambda: rank({}, [{"site": wide(n, 1_600) + " "} for n in range(ROWS)]),
    "long logged cells": lambda: rank({}, [{"ad_id": n, "note": wide(n, 1_600)} for n in range(ROWS)]),
    "tiny values": lambda: predict(lambda n: {"interests": [wide(f"{n}-{k}", 15) for k in range(71)]}),
    "tiny values in text": lambda: predict(
        lambda n: {"interests": "|".join(f"{WIDE}{n}-{k}" for k in range(74))}
    ),
    "tiny numbers": lambda: predict(lambda n: {"look": [n + 0.5] * 71}),
    "tiny pairs": lambda: pairs(ROWS, 36, WIDE + "x" * 28),
    "tiny pairs in text": lambda: predict(
        lambda n: {"pairs": " ".join(f"{WIDE * 4}{n}-{k}:2" for k in range(37))}
    ),
    "tiny objects": lambda: predict(
        lambda n: {"ad_id": n, "junk": [{f"{WIDE}{n}-{k}": wide(k, 8)} for k in range(35)]}
    ),
    "many columns": lambda: predict(lambda n: {"ad_id": n, **dict.fromkeys(MANY[:1_990], WIDE)}, 370),
    "long feedback": lambda: (
        "/feedback",
        {kind: [wide(n, 800) for n in range(ROWS)] for kind in ("shown", "clicked")},
    ),
}

REFUSED = {
    "millions of empty lists": lambda: predict(lambda _: {"junk": [[]] * 500}),
    "millions of values in text": lambda: predict(lambda _: {"interests": "ab|" * 500}),
    "millions of pairs in text": lambda: predict(lambda _: {"pairs": "ab " * 500}),
    "millions of pairs in one text": lambda: predict(lambda _: {"pairs": "a " * (MEGABYTE - 9)}, 1),
    "too many pairs": lambda: pairs(ROWS, 72, WIDE, WIDE),
    "too many columns": lambda: predict(lambda _: dict.fromkeys(islice(names(WIDE), 740_000), WIDE), 1),
    "a cell of the whole body": lambda: rank({"interests": "ab|" * 5_000_000}),
    "a huge cell that one candidate overrides": lambda: overridden("site", "x" * MEGABYTE),
    "an id of a megabyte": lambda: rank({"impression_id": "x" * MEGABYTE}),
    "a huge cell that an expression reads": lambda: rank({"placement": "x" * MEGABYTE}),
    "a long part of a key": lambda: rank({"country": "x" * MEGABYTE}, PRICES),
    "a long key of earlier rows": lambda: rank({"user_id": "x" * MEGABYTE, "ad_id": "ad-0"}, NOW_AND_THEN),
    "a long cell that an expression repeats": lambda: rank({"device": WIDE + "x" * 10_000}, PRICES),
}


def encoded(request):
    path, body = request()
    return path, json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
