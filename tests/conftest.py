"""Nothing that a test runs, in this process or in a child, can look beyond this machine."""

import os

from tests.support.environment import sealed_environment

_sealed = sealed_environment()
os.environ.clear()
os.environ.update(_sealed)
