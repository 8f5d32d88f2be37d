"""The entry point of the program that plugin.sh builds."""

import os

from gatekeeper.cli.main import main

# PyInstaller points this at the libraries that it packed, which a kubeconfig's credential plugin must not load.
os.environ.pop("LD_LIBRARY_PATH", None)
if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
    os.environ["LD_LIBRARY_PATH"] = original

main()
