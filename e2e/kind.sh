#!/usr/bin/env bash
# Runs e2e/ against the image and the chart, on a kind cluster that lasts as long as this script.
# Arguments go to pytest. KIND_NODE_IMAGE chooses the Kubernetes version.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "kind.sh: $1" >&2
  exit 1
}

python=.venv/bin/python
node_image=${KIND_NODE_IMAGE:-kindest/node:v1.34.0}
[[ $node_image =~ :v(1\.[0-9]+)\. ]] || fail "KIND_NODE_IMAGE needs a version for its tag, as in kindest/node:v1.34.0"
export KUBERNETES_VERSION=${BASH_REMATCH[1]}
[[ -x $python ]] || fail "there is no .venv: run make e2e-kind"
for tool in docker kind; do
  command -v "$tool" >/dev/null || fail "$tool is not on PATH: install it, or run make e2e, which needs neither"
done
docker info >/dev/null || fail "Docker does not answer: start it, or run make e2e, which does not need it"

helm=$($python -m gatekeeper.sandbox.programs helm)
kubectl=$($python -m gatekeeper.sandbox.programs kubectl "$KUBERNETES_VERSION")
pod_image=$($python -c 'from e2e.harness.pods import IMAGE; print(IMAGE)')
docker build --tag quota-gatekeeper:e2e .

scratch=$(mktemp -d)
cluster=quota-gatekeeper-e2e-$$
# kind, Helm and kubectl all follow KUBECONFIG, so none touches the user's. HELM_KUBE* would override it.
export KUBECONFIG=$scratch/kubeconfig
unset "${!HELM_KUBE@}"

finish() {
  local status=$?
  if ((status != 0)) && [[ -s $KUBECONFIG ]]; then
    local ours=("$kubectl" --request-timeout=10s --namespace quota-gatekeeper)
    "${ours[@]}" describe pods || true
    "${ours[@]}" logs --selector app.kubernetes.io/name=quota-gatekeeper --prefix --tail=200 || true
  fi
  kind delete cluster --name "$cluster" || status=1
  rm -rf "$scratch"
  exit "$status"
}
trap finish EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

kind create cluster --name "$cluster" --image "$node_image" --wait 3m
kind load docker-image --name "$cluster" quota-gatekeeper:e2e
# Now, so that no test's timeout has to cover a download.
docker exec "$cluster-control-plane" crictl pull "$pod_image"

"$helm" install quota-gatekeeper manifests/chart --namespace quota-gatekeeper --create-namespace \
  --set image.tag=e2e --set image.pullPolicy=Never --wait --timeout 3m

E2E_KUBECONFIG=$KUBECONFIG $python -m pytest -o testpaths=e2e "$@"
