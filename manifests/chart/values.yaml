# Render the Namespace too. For `helm template` only: `helm install` needs --create-namespace instead.
createNamespace: false

image:
  # A released chart names its own image. In a checkout, build the Dockerfile and name your copy here.
  repository: quota-gatekeeper
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# What adds the gate to a new pod: Webhook, or Policy, which works while every replica is down and needs
# MutatingAdmissionPolicy. Both is the step between them.
gating: Webhook

# Every replica answers the webhook, and one releases pods. With one, a restart fails pod creations.
replicas: 2

# debug, info, warning or error.
logLevel: info

# Other controllers' scheduling gates that a pod may still have when it takes quota.
ignoreGates: []

# More kinds that a gang's minimum is read from, as in docs/gang-kinds.md. The controller may then read them.
gangKinds: []

# Groups that may read the queues, so that `gatekeeper queues` works for tenants. Such as system:authenticated.
queueReaders: []

eviction:
  # Let the controller evict the pods of queues that set spec.eviction. Without this it cannot.
  enabled: false

yunikorn:
  # YuniKorn's namespace. When set, queues come from its ConfigMaps and QuotaQueues are ignored.
  namespace: ""

certManager:
  # Have cert-manager issue the webhook's certificate. Otherwise the controller issues its own.
  enabled: false

flowSchema:
  # Keep lease renewals out of the API server queue that a burst of releases fills.
  enabled: true

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects them by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabled: []
  # Where your people can read docs/runbook.md. Each alert then links to its entry.
  runbookUrl: ""

# A ConfigMap for each Grafana dashboard, for Grafana's sidecar to load.
dashboards:
  enabled: false
  # Empty means the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# The users that the DaemonSet controller runs as, with and without --use-service-account-credentials.
daemonSetControllerUsers:
  - system:serviceaccount:kube-system:daemon-set-controller
  - system:kube-controller-manager

# For a control plane that cannot reach pods' addresses. Each replica then needs a node of its own.
hostNetwork: false
# What a replica listens on. The Service's ports stay 443 and 8080.
ports:
  webhook: 8443
  metrics: 8080

openshift:
  # The SecurityContextConstraints that queued pods get on their creator's rights, not their service account's.
  sccs: []

# For each replica. A standby follows the cluster too, and needs as much memory as the leader.
resources:
  requests:
    cpu: 200m
    memory: 256Mi
  limits:
    memory: 768Mi

priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
env: []
# More flags for `gatekeeper run`.
extraArgs: []
