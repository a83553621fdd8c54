"""Runs occlum-fs as its user does."""

import os
import subprocess

from tests.support import loader


def command(*words, sanitized=False):
    return [str(word) for word in (loader.loader(sanitized).with_name("occlum-fs"), *words)]


def environment(**variables):
    return {k: v for k, v in os.environ.items() if not k.startswith("OCCLUM_")} | variables


def fs(*words, status=0, sanitized=False, env=None, **how):
    """Returns all that it printed."""
    done = subprocess.run(
        command(*words, sanitized=sanitized),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=600,
        env=environment(**env or {}),
        **how,
    )
    text = (done.stdout + done.stderr).decode()
    assert done.returncode == status and "Sanitizer" not in text, text
    return text
