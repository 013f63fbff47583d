"""Deciding what to do next, and why each mount is as it is. Pure: it reads no file or clock."""
