{{- $word := `[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?` -}}
{{- $domain := `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*` -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quotaflavors.quota-gatekeeper.io
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
  annotations:
    # Deleting the definition would delete every flavor.
    helm.sh/resource-policy: keep
spec:
  group: quota-gatekeeper.io
  scope: Cluster
  names:
    kind: QuotaFlavor
    listKind: QuotaFlavorList
    plural: quotaflavors
    singular: quotaflavor
    shortNames: [qf]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Labels, type: string, jsonPath: .spec.nodes.matchLabels}
        - {name: Resources, type: string, jsonPath: .spec.resources}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Warning, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Warning")].reason'}
        - {name: Expressions, type: string, priority: 1, jsonPath: .spec.nodes.matchExpressions}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A QuotaFlavor is a kind of node, such as one GPU model or spot capacity. A QuotaQueue lists the
            flavors that it may use, and its quota in each. Editing or deleting a flavor never touches a
            released pod.
          required: [spec]
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 63
            spec:
              type: object
              description: Which nodes these are, and which pods they are for.
              required: [nodes]
              properties:
                nodes:
                  type: object
                  description: >-
                    A label selector, which a release adds to the pod's required node affinity. Use labels that
                    the autoscaler knows before a node exists. Two flavors may select the same node.
                  x-kubernetes-validations:
                    - rule: >-
                        has(self.matchLabels) && size(self.matchLabels) > 0 ||
                        has(self.matchExpressions) && size(self.matchExpressions) > 0
                      message: it would select every node; set matchLabels or matchExpressions
                  properties:
                    matchLabels:
                      type: object
                      description: Labels that a node must have, all of them.
                      maxProperties: 16
                      x-kubernetes-validations:
                        - rule: self.all(key, key.matches(r'^([-a-z0-9.]{1,253}/)?{{ $word }}$'))
                          message: each key must be a label's, such as karpenter.sh/nodepool
                      additionalProperties:
                        type: string
                        maxLength: 63
                        pattern: '^({{ $word }})?$'
                    matchExpressions:
                      type: array
                      description: Requirements that a node must meet, all of them.
                      maxItems: 16
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                        properties:
                          key:
                            type: string
                            description: The label.
                            maxLength: 317
                            pattern: '^({{ $domain }}/)?{{ $word }}$'
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                            description: NotIn also matches a node without the label.
                          values:
                            type: array
                            description: For In and NotIn.
                            maxItems: 256
                            items:
                              type: string
                              maxLength: 63
                              pattern: '^({{ $word }})?$'
                resources:
                  type: array
                  description: >-
                    If set, the flavor is only for pods that request one of these, such as [nvidia.com/gpu], and
                    such a pod uses no flavor that leaves this out.
                  maxItems: 16
                  items:
                    type: string
                    maxLength: 326
                    x-kubernetes-validations:
                      - rule: >-
                          self == 'pods' || !self.startsWith('count/') && self.matches(
                          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|{{ $domain }}/{{ $word }})$')
                        message: no pod can request it; write a name with a domain such as nvidia.com/gpu, or cpu, memory or hugepages-2Mi
                tolerations:
                  type: array
                  description: Added to a pod that is given this flavor, for the taints of its nodes.
                  maxItems: 16
                  items:
                    type: object
                    x-kubernetes-validations:
                      - rule: self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''
                        message: the operator Exists takes no value
                      - rule: self.?operator.orValue('') == 'Exists' || self.?key.orValue('') != ''
                        message: it needs a key, or the operator Exists
                      - rule: "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'"
                        message: tolerationSeconds needs the effect NoExecute
                    properties:
                      key:
                        type: string
                        description: The taint's key. With none, every taint.
                        maxLength: 317
                        pattern: '^(({{ $domain }}/)?{{ $word }})?$'
                      operator:
                        type: string
                        enum: [Equal, Exists]
                        description: Equal, if it is left out.
                      value:
                        type: string
                        description: The taint's value, for Equal.
                        maxLength: 63
                        pattern: '^({{ $word }})?$'
                      effect:
                        type: string
                        enum: [NoSchedule, PreferNoSchedule, NoExecute, ""]
                        description: The taint's effect. With none, every effect.
                      tolerationSeconds:
                        type: integer
                        format: int64
                        description: How long a pod stays on a node that gains a NoExecute taint.
                provisioning:
                  type: object
                  description: >-
                    If set, a gang that has quota in this flavor stays gated until cluster-autoscaler has met one
                    ProvisioningRequest for all of its nodes. Pods of no gang are released as usual.
                  required: [className]
                  properties:
                    className:
                      type: string
                      description: The request's class, such as best-effort-atomic-scale-up.autoscaling.x-k8s.io.
                      maxLength: 253
                      pattern: '^{{ $domain }}$'
                    parameters:
                      type: object
                      description: Passed on to the class.
                      maxProperties: 100
                      additionalProperties: {type: string, maxLength: 255}
            status:
              type: object
              description: Written by the controller.
              properties:
                conditions:
                  type: array
                  description: >-
                    A Warning with the reason ProvisioningUnavailable, if a queue lists the flavor and no
                    ProvisioningRequest can be made.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
