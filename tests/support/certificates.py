"""A throwaway certificate authority, made with openssl."""

import subprocess


def make_authority(folder):
    """Writes ca.pem and ca.key."""
    _request(folder, "ca", "-noenc", "-addext", "keyUsage=keyCertSign,cRLSign")


def issue(folder, name, *, host=None, password=None):
    """Writes NAME.pem and NAME.key, signed by the folder's authority."""
    flags = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    flags += ["-passout", f"pass:{password}"] if password else ["-noenc"]
    flags += ["-addext", f"subjectAltName=IP:{host}"] if host else []
    _request(folder, name, *flags)


def _request(folder, name, *flags):
    command = ["openssl", "req", "-x509", "-days", "30", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *flags]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
