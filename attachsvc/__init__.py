"""attachsvc attaches EBS volumes for a fleet of EC2 instances.

The names listed here are the package's whole public interface. Its submodules are internal.
"""

from attachsvc.client import Client
from attachsvc.common.errors import Code, Error
from attachsvc.wire import Attachment, Mapping

__all__ = ["Attachment", "Client", "Code", "Error", "Mapping"]
