#!/usr/bin/env bash
# usage: plugin.sh OS-ARCH
# Packs the command line and this machine's Python into dist/, as one program: krew installs no interpreter.
set -euo pipefail
cd "$(dirname "$0")/../.."
platform=${1:?name the platform of this machine, such as linux-amd64}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --constraint constraints.txt . 'pyinstaller>=6,<7'
"$scratch/venv/bin/pyinstaller" --log-level WARN --onefile --name kubectl-gatekeeper \
  --distpath "$scratch" --workpath "$scratch/work" --specpath "$scratch/work" \
  --collect-data gatekeeper --collect-all tzdata \
  --collect-submodules msgspec --collect-submodules rich --collect-submodules shellingham \
  --exclude-module gatekeeper.sandbox --exclude-module gatekeeper.cli.story .github/release/plugin.py
"$scratch/kubectl-gatekeeper" simulate manifests/examples/queues.yaml manifests/examples/indexed-job.yaml
# As on a system with no zone files.
PYTHONTZPATH='' "$scratch/kubectl-gatekeeper" simulate manifests/examples/time.yaml

mkdir -p dist
cp LICENSE "$scratch"
tar -czf "dist/kubectl-gatekeeper-$platform.tar.gz" -C "$scratch" kubectl-gatekeeper LICENSE
