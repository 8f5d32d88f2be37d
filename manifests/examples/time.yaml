# A monthly budget, a run limit, more GPUs at night, and a guarantee before a deadline.
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: research
spec:
  timeZone: Europe/Berlin
  max: {nvidia.com/gpu: 16}
  budget: {nvidia.com/gpu: 5000}
  eviction: {whenRunningFor: 3d}
  windows:
    - {from: "20:00", until: "07:00", days: [Mon, Tue, Wed, Thu, Fri], max: {nvidia.com/gpu: 32}}
    - {from: "2027-03-01", until: "2027-03-15", guaranteed: {nvidia.com/gpu: 16}}
