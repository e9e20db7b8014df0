from typing import NamedTuple

import numba
import numpy as np
import pytest

from clickgate.runtime.native.pinning import Pinned, reader_of


class Line(NamedTuple):
    slope: float
    points: np.ndarray


LINE = numba.typeof(Line(0.0, np.empty(0)))
read_line = reader_of(LINE)


def test_a_kernel_reads_what_was_pinned_although_nothing_else_holds_it():
    pinned = Pinned(Line(2.0, np.arange(5.0)), LINE)

    @numba.njit(_nrt=False)
    def height(address, place):
        line = read_line(address)
        return line.slope * line.points[place]

    assert height(pinned.address, 3) == 6


def test_a_value_of_another_type_is_refused_rather_than_read_raw():
    with pytest.raises(TypeError, match="would read"):
        Pinned(Line(2.0, np.arange(5)), LINE)
