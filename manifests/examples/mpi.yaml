# The launcher is created only once the four workers are ready, so they reserve for it.
# This is the MPI operator's v2beta1. The training operator's kubeflow.org/v1 MPIJob is not a built-in kind.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: pi
spec:
  launcherCreationPolicy: WaitForWorkersReady
  sshAuthMountPath: /home/mpiuser/.ssh
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        metadata:
          annotations:
            quota-gatekeeper.io/queue: ml.training
        spec:
          securityContext: {runAsUser: 1000}
          containers:
            - name: launcher
              image: mpioperator/mpi-pi:openmpi
              command: [mpirun, "-n", "4", /home/mpiuser/pi]
              resources:
                requests: {cpu: "1", memory: 1Gi}
    Worker:
      replicas: 4
      template:
        metadata:
          annotations:
            quota-gatekeeper.io/queue: ml.training
        spec:
          securityContext: {runAsUser: 1000}
          containers:
            - name: worker
              image: mpioperator/mpi-pi:openmpi
              command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
              resources:
                requests: {cpu: "1", memory: 1Gi}
