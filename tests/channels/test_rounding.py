import numpy as np
import pytest

from keras_mutualnet.channels import round_count


@pytest.mark.parametrize(
    ("size", "width", "expected"),
    [
        (32, 0.25, 8),
        (32, 0.35, 16),
        (64, 0.35, 24),
        (40, 0.7, 32),
        (1024, 0.95, 976),
        (6, 0.25, 6),
        (30, 0.95, 30),
    ],
)
def test_counts_follow_the_papers_rule(size, width, expected):
    assert round_count(size, width, 8) == expected


@pytest.mark.parametrize("divisor", [1, 4, 8])
def test_counts_are_monotone_and_within_the_layer(divisor):
    for size in range(1, 70):
        counts = [round_count(size, width, divisor) for width in np.linspace(0.01, 1, 100)]
        assert counts == sorted(counts)
        assert counts[0] >= 1 and counts[-1] == size
        assert all(count % divisor == 0 or count == size for count in counts)
