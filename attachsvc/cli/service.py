"""The commands that take the service's own settings. They import the server only when run."""

from attachsvc.cli.flags import takes_settings
from attachsvc.settings import Settings, unknown_variables


@takes_settings(Settings)
def serve(settings: Settings) -> None:
    """Run the service.

    Each flag is also an ATTACHSVC_* variable and a key in the settings file. Durations are
    seconds, or 90s, 2m, 1h, 30d. AWS credentials and region come from boto3's usual chain.
    """
    import structlog

    from attachsvc.logs import configure_logging

    configure_logging(settings.log_level)
    for name in unknown_variables():
        structlog.get_logger().warning("this variable sets nothing; misspelled?", variable=name)

    from attachsvc import server

    server.serve(settings)
