"""Packs the bundle with each format's own tool.

No package lists a path in /var/lib or /etc, so that no package manager ever changes one.
"""

import hashlib
import platform
import shutil
import tomllib
from pathlib import Path

from packages.bundle import GLIBC, NAME, PREFIX, ROOT, SCRIPTS, UNITS, run

_VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
_MACHINE = platform.machine()
_GLIBC = ".".join(map(str, GLIBC))
_SUMMARY = "Mounts the EBS volumes that attachsvc attaches"
_DESCRIPTION = "The attachsvc agent and the client commands, with a Python of their own."
_TOOLS = "util-linux, e2fsprogs, ca-certificates"
_XZ_LEVEL = 1  # higher levels take several times as long, to save a few MB
_UNIT_FOLDER = "usr/lib/systemd/system"


def pack(bundle: Path, out: Path) -> list[Path]:
    """It works in the folder that holds `bundle`, and moves the bundle."""
    tarball = _tarball(bundle, out)
    root = _lay_out(bundle)
    packages = [_rpm(root, out), _deb(root, out), tarball]
    sums = (f"{hashlib.sha256(each.read_bytes()).hexdigest()}  {each.name}\n" for each in packages)
    (out / "SHA256SUMS").write_text("".join(sums))
    return packages


def _tarball(bundle: Path, out: Path) -> Path:
    target = out / f"{NAME}-{_VERSION}-{_MACHINE}.tar.gz"
    options = ["--owner=root:0", "--group=root:0", f"--transform=s,^{NAME},&-{_VERSION},"]
    run("tar", "-czf", target, *options, "--sort=name", "-C", bundle.parent, NAME)
    return target


def _lay_out(bundle: Path) -> Path:
    """The files where a package installs them, below a new folder."""
    root = bundle.parent / "root"
    for folder in ("opt", "usr/bin", _UNIT_FOLDER):
        (root / folder).mkdir(parents=True)
    for unit in (bundle / "systemd" / name for name in UNITS):
        text = unit.read_text().replace("/usr/local/bin/attachsvc", "/usr/bin/attachsvc")
        (root / _UNIT_FOLDER / unit.name).write_text(text)
        unit.unlink()
    (bundle / "systemd").rmdir()
    bundle.rename(f"{root}{PREFIX}")
    (root / "usr/bin/attachsvc").symlink_to(f"{PREFIX}/bin/attachsvc")
    return root


def _deb(root: Path, out: Path) -> Path:
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[_MACHINE]
    fields = {
        "Package": NAME,
        "Version": f"{_VERSION}-1",
        "Architecture": architecture,
        "Maintainer": "attachsvc",
        "Section": "admin",
        "Priority": "optional",
        "Installed-Size": run("du", "-sk", root).split()[0],
        "Depends": f"libc6 (>= {_GLIBC}), mount, {_TOOLS}",
        "Recommends": "xfsprogs",  # which depends on Python
        "Description": f"{_SUMMARY}\n {_DESCRIPTION}",
    }
    (control := root / "DEBIAN").mkdir()
    (control / "control").write_text("".join(f"{key}: {text}\n" for key, text in fields.items()))
    shutil.copy(SCRIPTS / "after-install", control / "postinst")
    shutil.copy(SCRIPTS / "before-remove", control / "prerm")
    shutil.copy(SCRIPTS / "after-remove", control / "postrm")
    target = out / f"{NAME}_{_VERSION}-1_{architecture}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zxz", f"-z{_XZ_LEVEL}", "--build", root, target)
    return target


def _rpm(root: Path, out: Path) -> Path:
    spec = [
        f"Name: {NAME}",
        f"Version: {_VERSION}",
        "Release: 1",
        f"Summary: {_SUMMARY}",
        f"License: see {PREFIX}/licenses",
        "AutoReqProv: no",  # or it would offer its private OpenSSL to other packages
        f"Requires: glibc >= {_GLIBC}, {_TOOLS}",
        "Recommends: xfsprogs",
        f"%description\n{_DESCRIPTION}",
        f"%install\ncp -al '{root}/.' '%{{buildroot}}'",
        f"%post\n{(SCRIPTS / 'after-install').read_text()}",
        f"%preun\n{(SCRIPTS / 'before-remove').read_text()}",
        f"%postun\n{(SCRIPTS / 'after-remove').read_text()}",
        f"%files\n%defattr(-,root,root,-)\n{PREFIX}\n/usr/bin/attachsvc\n/{_UNIT_FOLDER}/*",
    ]
    (path := root.parent / f"{NAME}.spec").write_text("\n".join(spec))
    target = out / f"{NAME}-{_VERSION}-1.{_MACHINE}.rpm"
    macros = {
        "_topdir": root.parent / "rpm",
        "_rpmdir": out,
        "_rpmfilename": target.name,
        "_binary_payload": f"w{_XZ_LEVEL}.xzdio",
        "_buildhost": "localhost",
        "_build_id_links": "none",
        "debug_package": "%{nil}",
        "__os_install_post": "%{nil}",  # it would strip, and compile with the builder's Python
    }
    run("rpmbuild", "-bb", "--quiet", *(f"-D{key} {text}" for key, text in macros.items()), path)
    return target
