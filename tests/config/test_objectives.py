import numpy as np
import pytest

from clickgate.config.blend import parse_blend
from clickgate.errors import InputError
from tests.simulated import plain_config

LIKE = {"objectives": {"is_like": {}}}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"objectives": {"price": {}}}, "'price' cannot also be a field"),
        ({"objectives": {"Click": {}}}, "'Click' has another role"),
        ({"objectives": {"bought": {"after": "cart"}, "cart": {}}}, "comes before it (click)"),
        (LIKE | {"model": "fm-ftrl"}, "fm-ftrl learns one objective"),
        (LIKE | {"schedules": {"update_online": True}}, "fm-ftrl learns one objective"),
        (LIKE | {"derived": {"x": "is_like + 1"}}, "not known until after the impression"),
        (LIKE | {"training": {"where": "is_like = '1'"}}, "training.where: it cannot read 'is_like'"),
        (LIKE | {"rank_by": "click + 10 * is_lik"}, "did you mean 'is_like'?"),
        (LIKE | {"rank_by": "bid"}, "it reads no objective"),
        (LIKE | {"rank_by": "click +"}, "is not an expression"),
        (LIKE | {"rank_by": "sum(click)"}, "cannot be used"),
        (LIKE | {"rank_by": "__import__('os').getpid() * click"}, "cannot be used"),
        (LIKE | {"rank_by": "click ^ 2"}, "cannot be used; use names, numbers, + - * / **"),
        (LIKE | {"rank_by": "(" * 220 + "click" + ")" * 220}, "is not an expression"),
        (
            {"entities": {"ad": {"key": "ad_id", "counts": {"objectives": ["x"]}}}},
            "not listed under `objectives`",
        ),
        (
            {"entities": {"ad": {"key": "ad_id", "counts": {}}}, "training": {"where": "ad_clicks > 0"}},
            "own columns",
        ),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(changes, cause):
    with pytest.raises(InputError) as refusal:
        plain_config(**changes)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a + 10 * b", 0.5 + 10 * 0.25),
        ('a ** 2 / (b - "the bid")', 0.5**2 / (0.25 - 3)),
        ("power(a, 2) * ln(1 + b) - sqrt(b)", 0.25 * np.log(1.25) - 0.5),
        ("max(a, 0.7) + min(a, b) + abs(-b) + exp(0)", 0.7 + 0.25 + 0.25 + 1),
        ("1 / 2 * a", 0.25),
    ],
)
def test_a_blend_is_plain_arithmetic(text, value):
    numbers = {"a": np.array([0.5]), "b": np.array([0.25]), "the bid": np.array([3.0])}
    assert parse_blend(text).values(numbers) == pytest.approx([value])
