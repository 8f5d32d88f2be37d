# Two NodePools, of which only the limits are read, and the nodes that Karpenter would have bought for them.
# Only for the demo.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: l4}
spec:
  limits: {nvidia.com/gpu: 8}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: h100}
spec:
  limits: {nvidia.com/gpu: 16}
---
apiVersion: v1
kind: Node
metadata:
  name: l4-a
  labels: {karpenter.sh/nodepool: l4}
status:
  capacity: {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "4"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: l4-b
  labels: {karpenter.sh/nodepool: l4}
status:
  capacity: {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "4"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: h100-a
  labels: {karpenter.sh/nodepool: h100}
status:
  capacity: {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "8"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: h100-b
  labels: {karpenter.sh/nodepool: h100}
status:
  capacity: {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "8"}
  conditions: [{type: Ready, status: "True"}]
