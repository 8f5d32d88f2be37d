"""Kueue's ClusterQueues, Cohorts, LocalQueues, ResourceFlavors and Configuration, in v1beta1 and v1beta2.

## From Kueue

- A ClusterQueue or Cohort, of `v1beta1` or `v1beta2`, is a queue below its cohorts. The top queue's `max` is all the
  nominal quota in the tree.
- `nominalQuota` is `guaranteed`, and its sum with `borrowingLimit` is `max`.
- `nominalQuota` less `lendingLimit` is `unlent`.
- A resource that a queue does not cover has a `max` of 0 if another queue covers it, and else no limit.
- A ResourceFlavor is a QuotaFlavor, unless it has no labels, no tolerations and no alternative. A pod gets one flavor,
  not one for each resource group.
- `namespaceSelector` is `namespaces`, with the names that match now.
- `StrictFIFO` is a `backfillFor` of `0s`, and `BestEffortFIFO` is a `backfillFor` of a year.
- `reclaimWithinCohort` is `eviction.whenBorrowing` on the tree's other queues, and `withinClusterQueue` is
  `eviction.whenOutranked`.
- `fairSharing.weight` is `weight`, scaled with its siblings' to whole numbers.
- Kueue's Configuration, as a file or in its ConfigMap, says what the quotas' names stand for. A name in
  `deviceClassMappings` becomes `CLASS.deviceclass.resource.k8s.io/devices`, unless the mapping has `sources`.
- A quota on a transformation's output limits each input to the quota divided by its factor. `multiplyBy` and negative
  factors do not carry over. A replaced or excluded resource has no limit under its own name.
- Where several classes or inputs share a quota, each gets all of it, so together they can use more. A name that pods
  could also request directly, such as `example.com/credits`, is one of them.
- With `quotaCheckStrategy: IgnoreUndeclared`, a queue gets no `max` of 0 for what it does not cover.
- A WorkloadPriorityClass becomes the annotation `quota-gatekeeper.io/priority` on the Jobs that name the class. That
  orders a queue, and evicts nobody.
"""
