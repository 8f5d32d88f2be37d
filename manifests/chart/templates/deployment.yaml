{{- $webhookPort := int .Values.ports.webhook -}}
{{- $metricsPort := int .Values.ports.metrics -}}
{{- $webhook := include "gatekeeper.gatesByWebhook" . -}}
{{- if eq $webhookPort $metricsPort -}}
{{- fail (printf "ports.webhook and ports.metrics are both %d; give each its own" $webhookPort) -}}
{{- end -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{- with .Values.image.digest }}{{ $image = printf "%s@%s" $.Values.image.repository . }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if .Values.hostNetwork }}
      # A new replica cannot share a node's ports with an old one, and there may be no other node.
      maxUnavailable: 1
      maxSurge: 0
      {{- else }}
      maxUnavailable: 0
      maxSurge: 1
      {{- end }}
  selector:
    matchLabels:
      {{- include "gatekeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gatekeeper.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: quota-gatekeeper
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # A leader hands over only once its writes have ended, and a slow webhook can hold one for 34 s.
      terminationGracePeriodSeconds: 45
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # No user or group is named, since OpenShift assigns its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gatekeeper
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- if not $webhook }}
            - --gating=Policy
            {{- end }}
            - --webhook-address=:{{ $webhookPort }}
            - --metrics-address=:{{ $metricsPort }}
            {{- if .Values.metrics.open }}
            - --metrics-open
            {{- end }}
            {{- if $webhook }}
            # The API server goes on calling a stopping replica until it hears that the endpoint is gone.
            - --shutdown-delay=5
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.ignoreGates }}
            - --ignore-gate={{ . }}
            {{- end }}
            {{- with .Values.yunikorn.namespace }}
            - --yunikorn-namespace={{ . }}
            {{- else }}
            {{- range keys .Values.queueOwners | sortAlpha }}
            - --delegated={{ . }}
            {{- end }}
            {{- with .Values.gangKinds }}
            - {{ printf "--gang-kinds=%s" (toJson .) | toJson }}
            {{- end }}
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --external-certificate
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $webhookPort }}}
            - {name: metrics, containerPort: {{ $metricsPort }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Python's ssl module loads a key only from a file. In memory, it never reaches the node's disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
      # Only a preference, so that a one-node cluster runs both replicas.
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "gatekeeper.selector" $ | nindent 14 }}
        {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "gatekeeper.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    {{- if .Values.metrics.open }}
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gatekeeper.selector" . | nindent 6 }}
{{- if hasPrefix "system-" (.Values.priorityClassName | default "") }}
---
# GKE admits a system priority class outside kube-system only where a quota covers it. A class of our own
# would need no quota, but every tenant could then use it to go first in a queue.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
