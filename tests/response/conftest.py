import pytest

import wattshed


@pytest.fixture(scope="session")
def fleet():
    return wattshed.simulate("fleet", meters=150, days=42, minutes=60, events=6, seed=3)
