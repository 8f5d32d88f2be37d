# One step runs alone, and then three shards start together.
# A template's timeout and the workflow's activeDeadlineSeconds run while a step is gated.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: shards
spec:
  entrypoint: main
  podMetadata:
    annotations:
      quota-gatekeeper.io/queue: analytics
  templates:
    - name: main
      steps:
        - - {name: prepare, template: prepare}
        - - {name: shard, template: shard, withSequence: {count: "3"}}
    - name: prepare
      container:
        image: busybox:1.37
        command: [sleep, "10"]
        resources:
          requests: {cpu: 100m, memory: 64Mi}
    - name: shard
      metadata:
        annotations:
          # Without a name of their own, the shards would be one application with every other step.
          quota-gatekeeper.io/application: "{{workflow.uid}}-shards"
          quota-gatekeeper.io/gang-size: "3"
      container:
        image: busybox:1.37
        command: [sleep, "60"]
        resources:
          requests: {cpu: 200m, memory: 64Mi}
