"""The shell command that runs one test under one schedule.

The test may need options that this pytest was given, such as ``-p`` or ``-o trio_mode=true``, and
we cannot know which. So we keep them all, but for those that could only get in the way.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..._system.processes import shell_command

if TYPE_CHECKING:
    from collections.abc import Iterator

    import pytest

_LEFT_OUT = frozenset({"--", "--pyargs", "--phasetrio-strict", "--phasetrio-patch-time"})
_LEFT_OUT_WITH_VALUE = frozenset(
    {"-k", "-n", "--numprocesses", "--maxprocesses", "--dist", "--tx"}
    | {"--basetemp", "--junitxml", "--junit-xml"}
)
_CONFIG_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def replay_command(item: pytest.Item, schedule: str) -> str:
    config = item.config
    here = config.invocation_params.dir
    test = f"{os.path.relpath(item.path, here)}::{item.nodeid.partition('::')[2]}"
    program = ["python", "-m", "pytest"] if _needs_directory_on_path(item) else ["pytest"]
    options = list(_options_to_keep(config))
    if config.inipath and not config.option.inifilename and _would_find_other_config(item):
        options += ["-c", os.path.relpath(config.inipath, here)]
    return shell_command([*program, test, *options, f"--phasetrio-schedule={schedule}"])


def _options_to_keep(config: pytest.Config) -> Iterator[str]:
    arguments: list[str] = []
    for given in map(str, config.invocation_params.args):
        file = config.invocation_params.dir / given[1:]
        is_file_of_arguments = given.startswith("@") and file.is_file()
        arguments += file.read_text("utf-8").splitlines() if is_file_of_arguments else [given]
    for path in config.option.file_or_dir:
        # In "--rootdir . ." only the second is a path to collect.
        places = [index for index, argument in enumerate(arguments) if argument == path]
        alone = [index for index in places if not (index and arguments[index - 1].startswith("-"))]
        if places:
            del arguments[(alone or places)[-1]]
    remaining = iter(arguments)
    for argument in remaining:
        name = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
        if name in _LEFT_OUT:
            continue
        if name not in _LEFT_OUT_WITH_VALUE and not name.startswith("--phasetrio-"):
            yield argument
        elif argument == name:
            next(remaining, None)


def _would_find_other_config(item: pytest.Item) -> bool:
    """pytest looks for its configuration upwards from the test that it is given."""
    assert item.config.inipath is not None
    for folder in item.path.parents:
        if folder == item.config.inipath.parent:
            return False
        if any((folder / name).is_file() for name in _CONFIG_FILES):
            break
    return True


def _needs_directory_on_path(item: pytest.Item) -> bool:
    """``python -m pytest`` lets modules be imported from the current directory. Were any?"""
    config, here = item.config, item.config.invocation_params.dir
    if Path(sys.argv[0]).name != "__main__.py" or str(here) not in sys.path:
        return False
    if item.path.parent == here and config.getoption("importmode") == "prepend":
        names = config.getoption("plugins")  # pytest adds it too, but only after loading those.
    else:
        names = list(sys.modules)
    tops = {name.partition(".")[0] for name in names} - {"conftest", item.path.stem}
    return any((here / f"{top}.py").is_file() or (here / top).is_dir() for top in tops)
