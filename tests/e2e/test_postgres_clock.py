"""A real PostgreSQL whose clock is stepped, by a function that stands in front of its own."""

import pytest

from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.environment import eventually
from tests.support.service_thread import ServiceThread

pytestmark = pytest.mark.slow

STEPPED = (
    "CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql "
    "AS $$ SELECT pg_catalog.clock_timestamp() + interval '{} s' $$"
)
STEP_SEEN = "SELECT (value::json->>'reference')::float8 - (value::json->>'at')::float8 FROM meta "


def test_work_goes_on_and_keeps_the_right_time(postgres, tmp_path):
    import psycopg

    url, ec2 = postgres.new_database(), Ec2Sim(attach_seconds=0, detach_seconds=0)
    instance, volume = ec2.add_instance(), ec2.add_volume()
    with psycopg.connect(url, autocommit=True) as database, SimServer(ec2) as server:
        database.execute(STEPPED.format(0))
        database.execute(
            f"ALTER DATABASE {url.rpartition('/')[2]} SET search_path = public, pg_catalog"
        )
        with ServiceThread(server.url, tmp_path, database=url) as service:
            for by in (-120, 3600):
                attached = service.client.attach(volume, instance)
                database.execute(STEPPED.format(by))
                seen = STEP_SEEN + "WHERE key = 'clock'"
                eventually(lambda: abs(database.execute(seen).fetchone()[0] - by) < 30)  # noqa: B023

                detached = service.client.detach(volume, instance)

                assert detached.state == "detached"
                assert 0 <= (detached.updated_at - attached.updated_at).total_seconds() < 100
                assert volume not in [
                    it.volume_id for it in service.client.mapping(instance).devices
                ]
