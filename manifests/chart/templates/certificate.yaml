{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  secretName: quota-gatekeeper-tls
  commonName: quota-gatekeeper
  dnsNames: [quota-gatekeeper.{{ .Release.Namespace }}.svc]
  # A self-signed certificate is its own authority, so a renewal changes the Secret and caBundle at
  # slightly different moments, and calls between them fail. A long life makes that rare.
  duration: 87600h
  issuerRef:
    kind: Issuer
    name: quota-gatekeeper
{{- end }}
