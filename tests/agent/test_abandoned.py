"""An agent that returns after its volume was abandoned lets go of it."""

import pytest

from attachsvc.service.control.mapping import presence
from tests.support.ec2sim import ZONE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("named_by", ["id", "tags"])
def test_it_releases_the_volume(machines, host, ec2, client, converge, monkeypatch, named_by):
    ec2.create_seconds = ec2.snapshot_seconds = 0
    tags = {"role": host.instance}
    volume = machines.add_volume({"rows": "backed up"}, tags=tags, size=8 * 2**30)
    path = host.want("db", volume) if named_by == "id" else host.want("db", tags=tags)
    converge()
    client.create_snapshots(volume)
    (path / "rows").write_text("later")
    monkeypatch.setattr(presence, "SILENT_AFTER", 0)
    job = client.restore_volume(volume, "latest", zone=ZONE, abandon=True, reason="a drill")

    if named_by == "id":
        converge(expect=False, until=f"was replaced by {job.volume_id}")
        assert path not in host.mounts()
    else:
        converge()
        assert (path / "rows").read_text() == "backed up"
    assert not ec2.holders(volume)
