"""Programs from conda-forge, fetched once into the user's cache.

`python -m gatekeeper.sandbox.programs helm` prints a program's path, fetching it if need be.
"""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from rich.console import Console

from gatekeeper import names
from gatekeeper.kube.errors import ClusterError

KUBERNETES = "1.34"

_PACKAGES = {
    "etcd": "etcd=3.4",
    "kube-apiserver": "kubernetes-server={version}",
    "kube-controller-manager": "kubernetes-server={version}",
    "kube-scheduler": "kubernetes-server={version}",
    "kubectl": "kubernetes-client={version}",
    # Exact, because manifests/install.yaml is compared with what this Helm renders.
    "helm": "kubernetes-helm=3.19.0",
    "helm@4": "kubernetes-helm=4.2",
    "prometheus": "prometheus=2.34",
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / names.PRODUCT


async def program(name: str, version: str = KUBERNETES) -> Path:
    """The path of a program. `version` is Kubernetes', and matters only for its own programs."""
    if name not in _PACKAGES:
        raise ClusterError(f"the sandbox has no program {name!r}: choose from {', '.join(_PACKAGES)}")
    if not re.fullmatch(r"1\.\d+(\.\d+)?", version):
        raise ClusterError(f"{version!r} is no Kubernetes version: write it like {KUBERNETES}")
    package = _PACKAGES[name].format(version=version)
    cache = cache_directory()
    prefix = cache / package.replace("=", "-")
    # This marker is written last, so a prefix without it is what an interrupted fetch left.
    complete = prefix / ".complete"
    try:
        if not complete.exists():
            async with _locked(cache):
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    await _fetch(package, prefix, cache)
                    complete.touch()
    except OSError as error:
        raise ClusterError(f"cannot write to {cache} ({error}): set XDG_CACHE_HOME elsewhere") from error
    return prefix / "bin" / name.partition("@")[0]


@asynccontextmanager
async def _locked(cache: Path) -> AsyncIterator[None]:
    """Hold the cache's lock, so that one fetch runs at a time. The kernel frees the lock of a process that dies."""
    await asyncio.to_thread(cache.mkdir, parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        # Polled, since a thread blocked on the lock could not be interrupted by Ctrl-C.
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.2)
        yield


async def _fetch(package: str, prefix: Path, cache: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise ClusterError(f"the sandbox needs py-rattler: pip install '{names.PRODUCT}[sandbox]'") from error
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    console.print(f"Fetching {package} from conda-forge, once, into {cache}")
    try:
        with console.status("Reading the package index"):
            records = await rattler.solve(
                ["conda-forge"],
                [package],
                gateway=rattler.Gateway(cache_dir=cache / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    # rattler's errors have no common base.
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ClusterError(
            f"cannot fetch {package} ({cause}): check the network, and that conda-forge has that version"
        ) from error


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(f"usage: python -m gatekeeper.sandbox.programs {'|'.join(_PACKAGES)} [KUBERNETES_VERSION]")
    try:
        print(asyncio.run(program(*sys.argv[1:])))
    except ClusterError as failure:
        sys.exit(str(failure))
