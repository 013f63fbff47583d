"""The agent's status points out a volume that would be deleted with its instance."""

from attachsvc.agent.status import read_status
from attachsvc.cli.commands.agent.display import show_status


def test_the_status_warns_until_the_setting_is_cleared(
    machines, host, ec2, client, converge, capsys
):
    volume = machines.add_volume({})
    host.want("db", volume)
    converge()

    for value in (True, False):
        ec2.set_delete_on_termination(volume, host.instance, value)
        client.mapping(host.instance, fresh=True)
        converge()
        capsys.readouterr()
        show_status(read_status(host.folders))

        assert (f"terminating this instance deletes {volume}" in capsys.readouterr().out) is value
