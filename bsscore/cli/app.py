"""`bsscore app`: start the web app, on loopback or for a lab's network."""

import argparse
import getpass
import math
import os
import re
import socket
import subprocess
import sys

from bsscore.util import hosting
from bsscore.util.errors import InputError
from bsscore.util.limits import get_limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `bsscore app` to `parser`."""
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help=f"address to listen on (default: this machine only); 0.0.0.0 serves a lab, behind the "
        f"passphrase in ${hosting.PASSPHRASE_VARIABLE}",
    )
    parser.add_argument("--port", type=int, help="default: the first free port from 8501")
    parser.add_argument("--base-path", default="", help="sub-path behind a proxy, such as /bsscore")
    parser.add_argument("--open-to-all", action="store_true", help="allow access without a passphrase")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser tab")


def run(args: argparse.Namespace) -> None:
    """Replace this process with the Streamlit server.

    Raises InputError if an option or environment variable is invalid, the address cannot be bound, or a
    remotely reachable server has neither a passphrase nor --open-to-all.
    """
    environment = os.environ | _get_access_variables(args)
    # Validate these environment variables at startup instead of during a page request.
    hosting.get_retention_s(), hosting.get_demos_quota_bytes()
    _check_address(args.host, args.port or 0)
    options = [f"--{name}={value}" for name, value in _build_streamlit_options(args).items()]
    # -P keeps the working directory, which may hold an app.py of its own, off the import path.
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(hosting.get_app_script()), *options]
    if sys.platform == "win32":  # where exec does not keep the console
        raise SystemExit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)


def _build_streamlit_options(args: argparse.Namespace) -> dict[str, object]:
    """Return the Streamlit options that override .streamlit/config.toml."""
    if not re.fullmatch(r"[\w/-]*", args.base_path, re.ASCII):
        raise InputError(
            f"--base-path {args.base_path!r} is invalid. A base path has only letters, digits, _, - and /, "
            "as in /lab/bsscore."
        )
    options: dict[str, object] = {
        "server.address": args.host,
        "server.baseUrlPath": args.base_path.strip("/"),
        "server.maxUploadSize": math.ceil(get_limits().max_file_bytes / 2**20),
        # Without this, Streamlit queries an external service for this machine's IP address.
        "browser.serverAddress": socket.gethostname() if args.host in ("0.0.0.0", "::") else args.host,
    }
    if args.port:
        options["server.port"] = args.port
    if args.no_browser or _is_remotely_reachable(args):
        options["server.headless"] = "true"
    return options


def _is_remotely_reachable(args: argparse.Namespace) -> bool:
    return not hosting.is_loopback(args.host) or bool(args.base_path.strip("/"))


def _get_access_variables(args: argparse.Namespace) -> dict[str, str]:
    """Return the environment variables that configure authentication, prompting on a terminal if needed."""
    if args.open_to_all or hosting.is_open_to_all():
        if hosting.get_passphrase():
            raise InputError(
                f"--open-to-all (or {hosting.OPEN_TO_ALL_VARIABLE}) conflicts with "
                f"{hosting.PASSPHRASE_VARIABLE}. Remove one of them."
            )
        return {hosting.OPEN_TO_ALL_VARIABLE: "1"}
    if hosting.get_passphrase() or not _is_remotely_reachable(args):
        return {}
    if sys.stdin.isatty() and (passphrase := getpass.getpass("Passphrase for visitors: ").strip()):
        return {hosting.PASSPHRASE_VARIABLE: passphrase}
    raise InputError(
        f"Other machines could reach this server. Set a passphrase in {hosting.PASSPHRASE_VARIABLE}, "
        "or pass --open-to-all."
    )


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0].rstrip(".")
        raise InputError(
            f"Cannot listen on {host!r}, port {port or 8501}: {cause}. Choose another --host or --port."
        ) from error
