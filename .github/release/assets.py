"""Add to a release's files those that say where it is published: the chart, install.yaml and the krew manifest."""

import argparse
import asyncio
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from gatekeeper import __version__, names
from gatekeeper.sandbox.programs import program

CHART = Path(__file__).parents[2] / "manifests" / "chart"
PLUGIN = "kubectl-gatekeeper"


def write_chart(dist: Path, image: str) -> None:
    helm = asyncio.run(program("helm"))
    with tempfile.TemporaryDirectory() as scratch:
        chart = shutil.copytree(CHART, Path(scratch) / "chart")
        values = chart / "values.yaml"
        # As text, so that `helm show values` keeps the comments.
        values.write_text(re.sub(r"(?m)^  repository: .*", f"  repository: {image}", values.read_text()))
        subprocess.run([helm, "package", chart, "--destination", dist], check=True)
        render = [helm, "template", names.PRODUCT, chart, "--namespace", names.PRODUCT, "--set=createNamespace=true"]
        (dist / "install.yaml").write_bytes(subprocess.check_output(render))
    for rights in ("eviction.yaml", "provisioning.yaml"):
        shutil.copy(CHART.parent / rights, dist)


def write_krew_manifest(dist: Path, homepage: str) -> None:
    platforms = []
    for archive in sorted(dist.glob(f"{PLUGIN}-*.tar.gz")):
        system, architecture = archive.name.removesuffix(".tar.gz").split("-")[-2:]
        platforms.append(
            {
                "selector": {"matchLabels": {"os": system, "arch": architecture}},
                "uri": f"{homepage}/releases/download/v{__version__}/{archive.name}",
                "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
                "bin": PLUGIN,
            }
        )
    if not platforms:
        sys.exit(f"{dist} has no archive of the plugin: run plugin.sh first")
    manifest = {
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "gatekeeper"},
        "spec": {
            "version": f"v{__version__}",
            "homepage": homepage,
            "shortDescription": "See queues' quota, and why a pod waits",
            "description": f"The command line of {names.PRODUCT}, which holds pods until their queue has quota.",
            "platforms": platforms,
        },
    }
    (dist / "gatekeeper.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dist", type=Path, help="the directory that has the plugin's archives")
    parser.add_argument("image", help="the image's repository, with no tag")
    parser.add_argument("homepage", help="the URL of the GitHub repository")
    arguments = parser.parse_args()
    write_krew_manifest(arguments.dist, arguments.homepage)
    write_chart(arguments.dist, arguments.image)
