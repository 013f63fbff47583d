"""One JSON object per line on standard error, for our logs and our libraries' alike."""

import logging
import sys

import structlog


def configure_logging(level: str = "info") -> None:
    common: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="at"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*common, structlog.processors.JSONRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=common, processor=structlog.processors.JSONRenderer()
        )
    )
    # Libraries stay at warning whatever our own level is: botocore's debug log holds credentials.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
