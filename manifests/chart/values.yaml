# An unknown or malformed value is refused. Give the release a namespace of its own, since pods there are never gated.
# As a subchart it goes into the parent's namespace, so keep tenants out of that.

# Render the Namespace too. For `helm template` only: `helm install` needs --create-namespace instead.
createNamespace: false

image:
  # A released chart names its own image. In a checkout, build the Dockerfile and name your copy here.
  repository: quota-gatekeeper
  # Empty means the chart's appVersion.
  tag: ""
  # `sha256:...`, used in place of the tag.
  digest: ""
  # As in a container.
  pullPolicy: IfNotPresent
# As in a pod: [{name: NAME}].
imagePullSecrets: []

# What adds the gate to a new pod: Webhook, or Policy, which works while every replica is down and needs
# MutatingAdmissionPolicy. Both is the step between them.
gating: Webhook

# Every replica answers the webhook, and one releases pods. With one, a crash or a drain fails the creation of
# queued pods until it is back.
replicas: 2

# The least level to log.
logLevel: info

# Other controllers' scheduling gates that a pod may still have when it takes quota. Otherwise ours comes off last.
ignoreGates: []

# More kinds that are gangs, or that serve as Deployments do, as in docs/guides/gang-kinds.md. A row with roles also lets
# the controller list and watch its kind. Ignored in front of YuniKorn.
gangKinds: []

# Groups, such as system:authenticated, that may read QuotaQueues and QuotaFlavors, or YuniKorn's two ConfigMaps, and
# the controller's Lease. `gatekeeper queues` then works for tenants.
queueReaders: []

# Groups that may create, edit and delete the queues below a queue, but not that queue itself, such as {ml: [ml-leads]}.
# They may also raise priorities there. Whoever is in such a group, and lacks the verb release, can write no other queue.
queueOwners: {}

eviction:
  # Let the controller evict the pods of queues that set spec.eviction. Without this it cannot. Without Helm, apply
  # manifests/eviction.yaml.
  enabled: false

provisioning:
  # Let the controller make ProvisioningRequests, for flavors that set spec.provisioning. Helm also grants that if it
  # finds the API in the cluster. Without Helm, apply manifests/provisioning.yaml.
  enabled: false

yunikorn:
  # YuniKorn's namespace. When set, queues come from its ConfigMaps and QuotaQueues are ignored. The webhook takes pods
  # whose schedulerName is yunikorn and fails open, and its configuration is renamed from quota-gatekeeper to
  # zz-quota-gatekeeper.
  namespace: ""

certManager:
  # Have a self-signed Issuer of cert-manager's issue the replicas' certificate. Otherwise the controller issues its
  # own. cert-manager's lasts ten years, because its renewal has no overlap: pod creations can fail for a moment.
  # Tested only against cert-manager's schemas.
  enabled: false

flowSchema:
  # Put lease renewals in the API server's leader-election priority level. Without it they wait in workload-low, behind
  # a burst of releases.
  enabled: true

metrics:
  # Serve /metrics on ports.metrics too, with no TLS and no token. Any pod can then read every queue's name and usage.
  open: false

serviceMonitor:
  # Have the Prometheus Operator scrape the replicas, with the token of a service account that may only read metrics.
  enabled: false
  # What your Prometheus's serviceMonitorSelector asks for.
  labels: {}
  # Between scrapes. The usage counter needs one a minute.
  interval: 30s
prometheusRule:
  # Give the Prometheus Operator the alerts.
  enabled: false
  # What your Prometheus's ruleSelector asks for.
  labels: {}
  # Names of alerts to leave out.
  disabled: []
  # Where your people can read docs/runbook.md. Each alert then links to its entry.
  runbookUrl: ""

dashboards:
  # Render a ConfigMap for each Grafana dashboard, for Grafana's sidecar to load.
  enabled: false
  # Empty means the release's. Set it if the sidecar watches only Grafana's namespace.
  namespace: ""
  # What the sidecar looks for.
  labels:
    grafana_dashboard: "1"
  # For instance, the sidecar's folder annotation.
  annotations: {}

# The users that the DaemonSet controller runs as, with and without --use-service-account-credentials. Change it if
# DaemonSets cannot create pods in a namespace with a default queue.
daemonSetControllerUsers:
  - system:serviceaccount:kube-system:daemon-set-controller
  - system:kube-controller-manager

# For a control plane that cannot reach pods' addresses. Each replica then needs a node of its own with both ports
# free, and an upgrade stops an old replica before it starts a new one.
hostNetwork: false
ports:
  # Where a replica serves the webhook and metrics, over TLS. The Service's port stays 443.
  webhook: 8443
  # Where a replica serves its probes. With metrics.open it serves metrics there too, at the Service's port 8080.
  metrics: 8080

openshift:
  # The SecurityContextConstraints that the controller may use. List those that queued pods get on their creator's
  # rights, not their service account's.
  sccs: []

# For each replica. A standby follows the cluster too, and needs as much memory as the leader.
resources:
  requests:
    cpu: 200m
    memory: 256Mi
  limits:
    memory: 768Mi

# A `system-` class comes with a ResourceQuota for it, which GKE demands outside kube-system.
priorityClassName: system-cluster-critical
# As in a pod. Replicas prefer different nodes and zones in any case.
nodeSelector: {}
# As in a pod.
tolerations: []
# As in a pod.
affinity: {}
# For each replica's pod.
podAnnotations: {}
# For each replica's pod.
podLabels: {}
# As in a container, such as HTTPS_PROXY and NO_PROXY.
env: []
# More flags for `gatekeeper run`. They come last, so they win.
extraArgs: []
