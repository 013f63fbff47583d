"""Builds the agent's .deb, .rpm and tarball, for this machine's architecture: `make packages`.

`bundle` makes one folder that runs anywhere, with its own Python. `formats` packs it.
"""
