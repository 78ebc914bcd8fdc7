import pytest

from bsscore import InputError
from bsscore.util.limits import check_memory, check_size, get_limits


def test_default_limits_exceed_typical_recordings():
    assert get_limits().max_channels >= 32
    assert get_limits().max_samples > 600 * 48000 * 8
    assert get_limits().max_file_bytes > 600 * 48000 * 8 * 8


def test_environment_variables_override_limits(monkeypatch):
    monkeypatch.setenv("BSSCORE_MAX_CHANNELS", "4")
    monkeypatch.setenv("BSSCORE_MEMORY_MB", "1e3")
    check_size(10, 4)
    check_memory(10**9)
    with pytest.raises(InputError, match="5 channels, and the limit is 4"):
        check_size(10, 5)
    with pytest.raises(InputError, match=r"2\.5 GB of memory, and the limit is 1\.0 GB"):
        check_memory(25 * 10**8)


@pytest.mark.parametrize("value", ["8GB", "0", "-1", "nan", "inf"])
def test_invalid_limit_error_names_the_variable(monkeypatch, value):
    monkeypatch.setenv("BSSCORE_MEMORY_MB", value)
    with pytest.raises(InputError, match="BSSCORE_MEMORY_MB"):
        get_limits()
