import pytest

from wattshed import InputError
from wattshed.core.threads import ordered_map, thread_count


@pytest.mark.parametrize("threads", [1, 3])
def test_results_keep_their_order_and_input_is_read_lazily(threads):
    drawn = []
    items = (drawn.append(number) or number for number in range(50))
    for position, square in enumerate(ordered_map(lambda number: number**2, items, threads)):
        assert square == position**2
        assert len(drawn) <= position + threads + 1
    assert len(drawn) == 50


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("WATTSHED_THREADS", "many")
    with pytest.raises(InputError, match="WATTSHED_THREADS"):
        thread_count()
