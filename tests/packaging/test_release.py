"""The files that the release workflow publishes, as far as they are built without a container engine."""

import hashlib
import subprocess
import sys
from pathlib import Path

import yaml

from gatekeeper import __version__, names
from gatekeeper.sandbox.programs import program

ROOT = Path(__file__).parents[2]
IMAGE = "example.com:5000/team/quota-gatekeeper"
HOMEPAGE = "https://example.com/Team/quota"


def build_assets(dist):
    command = [sys.executable, ROOT / ".github" / "release" / "assets.py", dist, IMAGE, HOMEPAGE]
    return subprocess.run(command, capture_output=True, text=True)


async def test_the_published_files_lead_to_the_owners_image_and_archives(tmp_path):
    workflow = yaml.safe_load((ROOT / ".github" / "workflows" / "release.yaml").read_text())
    platforms = sorted(row["platform"] for row in workflow["jobs"]["plugin"]["strategy"]["matrix"]["include"])
    for platform in platforms:
        (tmp_path / f"kubectl-gatekeeper-{platform}.tar.gz").write_text(platform)
    done = build_assets(tmp_path)
    assert done.returncode == 0, done.stderr

    shipped = (ROOT / "manifests" / "install.yaml").read_text()
    published = shipped.replace(f'"{names.PRODUCT}:{__version__}"', f'"{IMAGE}:{__version__}"')
    assert (tmp_path / "install.yaml").read_text() == published != shipped
    assert rendered(await program("helm"), tmp_path / f"{names.PRODUCT}-{__version__}.tgz") == published

    assert yaml.safe_load((tmp_path / "gatekeeper.yaml").read_text())["spec"]["platforms"] == [
        {
            "selector": {"matchLabels": dict(zip(("os", "arch"), platform.split("-"), strict=True))},
            "uri": f"{HOMEPAGE}/releases/download/v{__version__}/kubectl-gatekeeper-{platform}.tar.gz",
            "sha256": hashlib.sha256(platform.encode()).hexdigest(),
            "bin": "kubectl-gatekeeper",
        }
        for platform in platforms
    ]


def rendered(helm, chart):
    flags = (f"--namespace={names.PRODUCT}", "--set=createNamespace=true")
    return subprocess.check_output([helm, "template", names.PRODUCT, chart, *flags], text=True)


def test_a_release_with_no_plugin_is_refused(tmp_path):
    done = build_assets(tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "run plugin.sh first" in done.stderr
