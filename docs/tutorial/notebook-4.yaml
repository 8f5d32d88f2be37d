# A notebook that asks for a GPU of any model.
apiVersion: v1
kind: Pod
metadata: {name: notebook-4, namespace: research}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 1}
