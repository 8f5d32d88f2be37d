# The driver waits until its two executors fit too, with their memory overhead. It needs a service account spark.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: pi
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.0.0
  image: apache/spark:4.0.0
  mainApplicationFile: local:///opt/spark/examples/src/main/python/pi.py
  driver:
    annotations:
      quota-gatekeeper.io/queue: analytics
    serviceAccount: spark
    cores: 1
    memory: 1g
  executor:
    annotations:
      quota-gatekeeper.io/queue: analytics
    instances: 2
    cores: 2
    memory: 5g
