"""A kubeconfig file for one token."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write_kubeconfig(file: Path, cluster: Mapping[str, Any], token: str) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    }
    file.touch(mode=0o600)
    file.write_text(json.dumps(config, indent=2))
    return file
