"""How often the service goes to its database. On PostgreSQL each time is a round trip."""

import pytest

pytestmark = pytest.mark.looptime(noop_cycles=0)
