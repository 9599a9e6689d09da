"""Chooses the plugins whose agents and skills a run can use."""

import os
from collections.abc import Callable
from pathlib import Path

from ...agents.project.plugins import NO_PLUGINS, RunPlugins, installed_plugins, plugin_around
from ...protocol.launch import Launch


def plugins_of(launch: Launch, settings_folder: Path, warn: Callable[[str], None]) -> RunPlugins:
    """The script's plugin takes the place of an installed one with its name. This blocks."""
    if not launch.later_tools:
        return NO_PLUGINS
    workspace, script = Path(launch.workspace), launch.source.path
    installed = installed_plugins(workspace, None if launch.options.untrusted else settings_folder, warn)
    if launch.base:
        # These may be part of the change under review.
        top = next((each for each in (workspace, *workspace.parents) if (each / ".git").exists()), workspace)
        installed = [each for each in installed if not Path(each.root).is_relative_to(top)]
    own = None
    if script and (launch.plugin is None or os.path.exists(script)):
        holders = (each for each in installed if Path(os.path.realpath(script)).is_relative_to(each.root))
        own = max(holders, key=lambda each: len(each.root), default=None)
        around = plugin_around(script, launch.source.text, warn)
        if around and (not own or len(around.root) > len(own.root)):
            own = around
    elif script:
        # An update puts a plugin in a new folder, and the old one is removed.
        own = next((each for each in installed if each.name == launch.plugin), None)
        own = own or plugin_around(script, launch.source.text, warn)
    others = (each for each in installed if not own or each.name != own.name)
    return RunPlugins(own, (own, *others) if own else tuple(others))
