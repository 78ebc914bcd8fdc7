"""`bsscore methods`: print the method registry."""

import argparse
import shutil
import textwrap

from bsscore.cli.options import print_table
from bsscore.methods import DEFAULT_METHOD, METHODS, Method, Setting, find_method


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `bsscore methods` to `parser`."""
    parser.add_argument("name", nargs="?", metavar="NAME", help="describe this method and its settings")


def run(args: argparse.Namespace) -> None:
    """List all methods, or describe the method `args.name`. Raises InputError if that name is unknown."""
    if args.name:
        _print_method(find_method(args.name.lower()))
        return
    rows = [["Name", "Method", "Needs"]]
    for name, method in METHODS.items():
        title = f"{method.title} (default)" if name == DEFAULT_METHOD else method.title
        rows.append([name, title, ", ".join(sorted(method.get_requirements({}))) or "-"])
    print_table(rows, n_text_columns=3)
    print("\n`bsscore methods NAME` lists a method's settings. Give them as --method NAME:SETTING=VALUE,...")


def _print_method(method: Method) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    for paragraph in (f"{method.name}: {method.title}", method.summary, method.advice, method.paper):
        if paragraph:
            print(textwrap.fill(paragraph, width), end="\n\n")
    for setting in method.settings:
        default = "automatic" if setting.default is None else str(setting.default).removesuffix(".0")
        print(f"{setting.name} = {default}{_format_allowed_values(setting)}")
        print(textwrap.fill(setting.help, width, initial_indent="    ", subsequent_indent="    "))


def _format_allowed_values(setting: Setting) -> str:
    if setting.choices:
        return f"  ({', '.join(setting.choices)})"
    if setting.minimum is None or setting.maximum is None:
        return ""
    return f"  ({setting.minimum:g} to {setting.maximum:g} {setting.unit}".rstrip() + ")"
