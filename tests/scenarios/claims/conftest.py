from tests.scenarios.jobs.conftest import begin

__all__ = ["begin"]
