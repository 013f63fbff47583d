"""Makes text of any length fit an index.

PostgreSQL refuses an index entry of more than about 2,700 bytes, where SQLite takes any. So a key
that is built from tags or from a caller's words is indexed by its digest, on both databases.
"""

import hashlib


def digest(text: str) -> str:
    """64 hex digits. Digests are stored, so a change to this needs a migration."""
    return hashlib.sha256(text.encode()).hexdigest()
