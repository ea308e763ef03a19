"""The version of Linux, for tests of what only later ones can do."""

import platform

LINUX = tuple(map(int, platform.release().split(".")[:2]))
