{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: quota-gatekeeper
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "gatekeeper.selector" $ | nindent 6 }}
  endpoints:
    - port: webhook
      scheme: https
      tlsConfig:
        ca:
          secret: {name: quota-gatekeeper-tls, key: ca.crt}
        # Prometheus calls each replica by its address, which the certificate does not name.
        serverName: quota-gatekeeper.{{ $.Release.Namespace }}.svc
      authorization:
        credentials: {name: quota-gatekeeper-metrics-reader, key: token}
      interval: {{ .interval }}
      # The usage counter's namespace is the pods', and would be renamed for ours.
      honorLabels: true
{{- end }}
{{- end }}

{{- with $options := .Values.prometheusRule }}
{{- if .enabled }}
{{- $groups := list }}
{{- $unknown := .disabled | default list }}
{{- range $group := ($.Files.Get "alerts/rules.yaml" | fromYaml).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- $unknown = without $unknown $rule.alert }}
    {{- with $options.runbookUrl }}
      {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
    {{- end }}
    {{- if not (has $rule.alert $options.disabled) }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
  {{- if $rules }}
    {{- $groups = append $groups (set $group "rules" $rules) }}
  {{- end }}
{{- end }}
{{- if $unknown }}
  {{- fail (printf "prometheusRule.disabled: there is no alert %s; docs/runbook.md lists them" (join ", " $unknown)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: quota-gatekeeper
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}

{{- with $options := .Values.dashboards }}
{{- if .enabled }}
{{- range $path, $_ := $.Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: quota-gatekeeper-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $options.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labelsWith" (list $ $options.labels) | nindent 4 }}
  {{- with $options.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  # Grafana's sidecar writes every chart's keys into one directory, so the key has our name too.
  quota-gatekeeper-{{ base $path }}: |
    {{- $.Files.Get $path | trim | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
