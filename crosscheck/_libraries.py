"""Imports angr and what comes with it, without their side effects."""

import importlib
import logging
import tempfile
from typing import Any

# PyVEX unpickles a file with a known name from the temporary directory, so it gets a private one.
# angr logs an error about an engine that we do not use, and gives the root logger a handler.
with tempfile.TemporaryDirectory() as _private:
    _shared, tempfile.tempdir = tempfile.tempdir, _private
    _silence = logging.NullHandler()
    logging.root.addHandler(_silence)
    try:
        angr: Any = importlib.import_module("angr")
    finally:
        tempfile.tempdir = _shared
        logging.root.removeHandler(_silence)
for _name in ("angr", "claripy", "cle", "pyvex"):
    logging.getLogger(_name).addHandler(_silence)
    logging.getLogger(_name).propagate = False

capstone: Any = importlib.import_module("capstone")
pyvex: Any = importlib.import_module("pyvex")
datalayer: Any = importlib.import_module("angr.engines.vex.claripy.datalayer")
claripy: Any = datalayer.claripy  # a package of its own before angr 10, and part of it since

Expression = Any  # a claripy bit vector or condition
