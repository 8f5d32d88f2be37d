# Spot nodes first, and on-demand ones when the spot quota is used up or the cloud has no spot node to sell.
# The labels are Karpenter's. For another autoscaler, use its lines in their place.
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaFlavor
metadata:
  name: spot
spec:
  nodes:
    matchLabels:
      karpenter.sh/capacity-type: spot
      # eks.amazonaws.com/capacityType: SPOT      # EKS managed node groups
      # cloud.google.com/gke-spot: "true"         # GKE
      # kubernetes.azure.com/priority: spot       # AKS
  # AKS taints its spot nodes, and a GKE pool may. Elsewhere these do nothing.
  tolerations:
    - {key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}
    - {key: cloud.google.com/gke-spot, value: "true", effect: NoSchedule}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaFlavor
metadata:
  name: on-demand
spec:
  nodes:
    matchExpressions:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      # - {key: eks.amazonaws.com/capacityType, operator: In, values: [ON_DEMAND]}    # EKS managed node groups
      # - {key: cloud.google.com/gke-spot, operator: DoesNotExist}                    # GKE
      # - {key: kubernetes.azure.com/priority, operator: NotIn, values: [spot]}       # AKS
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: nightly
spec:
  max: {cpu: 400}
  flavorChoice: Any
  flavors:
    - name: spot
    - name: on-demand
      max: {cpu: 100}
