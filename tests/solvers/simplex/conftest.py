import pytest

from tests.contract.backends import force


@pytest.fixture(params=["as chosen", "over rankings"])
def either_simplex(request, monkeypatch):
    """Most of these lists take long steps, so each test is run again without them."""
    if request.param == "over rankings":
        force(monkeypatch, "simplex")
