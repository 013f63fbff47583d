"""`attachsvc demo`."""

from typing import Annotated

import typer


def demo(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8470,
) -> None:
    """Try the service on a fake EC2. It needs no AWS account, and cannot reach one."""
    from attachsvc.common.logs import configure_logging
    from attachsvc.demo import run_demo

    configure_logging("warning")
    run_demo(port)
