"""Server configuration from environment variables, and the path of the app script."""

import ipaddress
import os
from pathlib import Path

from bsscore.util.limits import MB, read_positive_variable

PASSPHRASE_VARIABLE = "BSSCORE_PASSPHRASE"
OPEN_TO_ALL_VARIABLE = "BSSCORE_OPEN_TO_ALL"


def get_app_script() -> Path:
    """Return the path of app.py: inside the package in a wheel, next to it in a clone."""
    package = Path(__file__).parents[1]
    installed = package / "webapp" / "app.py"
    return installed if installed.is_file() else package.parent / "app.py"


def get_passphrase() -> str:
    """Return $BSSCORE_PASSPHRASE, or an empty string if it is unset."""
    return os.environ.get(PASSPHRASE_VARIABLE, "").strip()


def is_open_to_all() -> bool:
    """Return whether $BSSCORE_OPEN_TO_ALL admits remote clients without a passphrase."""
    return os.environ.get(OPEN_TO_ALL_VARIABLE) == "1"


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address."""
    try:
        return ipaddress.ip_address((host or "").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def get_retention_s() -> float:
    """Return how long a disconnected session is retained, in seconds: $BSSCORE_KEEP_S.

    Raises InputError if the variable is not a positive number.
    """
    return read_positive_variable("BSSCORE_KEEP_S", 24 * 3600)


def get_demos_directory() -> Path:
    """Return the directory of saved demos: $BSSCORE_DEMOS, or ~/.bsscore/demos."""
    return Path(os.environ.get("BSSCORE_DEMOS") or "~/.bsscore/demos").expanduser()


def get_demos_quota_bytes() -> int:
    """Return the disk quota of all demos, in bytes, from $BSSCORE_DEMOS_MB.

    Raises InputError if the variable is not a positive number.
    """
    return round(read_positive_variable("BSSCORE_DEMOS_MB", 10_000) * MB)
