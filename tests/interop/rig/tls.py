"""A certificate authority made for one run, and the broker's certificate from it."""

import subprocess
from pathlib import Path

from . import HOST


def _issue(certificate: Path, key: Path, name: str, *options: str | Path) -> None:
    request = ["openssl", "req", "-x509", "-days", "2", "-nodes", "-subj", f"/CN={name}"]
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([*request, *new_key, "-out", certificate, "-keyout", key, *options], check=True)


class Certificates:
    def __init__(self, folder: Path) -> None:
        self.authority, authority_key = folder / "ca.pem", folder / "ca.key"
        self.server, self.key = folder / "server.pem", folder / "server.key"
        _issue(self.authority, authority_key, "authority")
        signer: list[str | Path] = ["-CA", self.authority, "-CAkey", authority_key]
        names = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
        _issue(self.server, self.key, "broker", *signer, *names)
