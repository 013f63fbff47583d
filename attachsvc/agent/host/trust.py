"""Whether root alone decides what a file says. Hooks run as root, so they come from no other."""

import os
import stat

_MOST_LINKS = 40  # as in Linux


def why_not_roots_alone(path: str | os.PathLike[str]) -> str | None:
    """Name what lets another user change or replace the file, if anything does. Raises OSError.

    That may be the file, or any folder or symbolic link on the way to it.
    """
    reached, ahead, links = "/", os.path.join(os.getcwd(), path).split("/"), 0
    if fault := _fault(reached, os.lstat(reached)):
        return fault
    while ahead:
        entry = os.path.normpath(os.path.join(reached, ahead.pop(0)))
        found = os.lstat(entry)
        if fault := _fault(entry, found):
            return fault
        if not stat.S_ISLNK(found.st_mode):
            reached = entry
        elif (links := links + 1) > _MOST_LINKS:
            return f"{entry} is a loop of links"
        else:
            target = os.readlink(entry)
            reached, ahead = "/" if target.startswith("/") else reached, target.split("/") + ahead
    return None


def _fault(path: str, found: os.stat_result) -> str | None:
    if found.st_uid != 0:
        return f"{path} belongs to the user {found.st_uid}"
    # In a sticky folder such as /tmp, nobody can replace what is root's.
    is_sticky = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
    # A write that an ACL allows shows in the group's bits.
    if found.st_mode & 0o022 and not (is_sticky or stat.S_ISLNK(found.st_mode)):
        return f"{path} can be written by {'anyone' if found.st_mode & 0o002 else 'its group'}"
    return None
