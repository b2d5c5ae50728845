import pytest


@pytest.fixture
def no_fallback(caplog):
    """Or the kernels would go untested, and LightGBM be compared with itself."""
    yield
    assert not [one for one in caplog.get_records("call") if "which is slower" in one.message]
