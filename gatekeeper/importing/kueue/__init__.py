"""Kueue's ClusterQueues, Cohorts, LocalQueues and ResourceFlavors, in v1beta1 and v1beta2.

## From Kueue

- A ClusterQueue or Cohort, of `v1beta1` or `v1beta2`, is a queue below its cohorts. The top queue's `max` is all the
  nominal quota in the tree.
- `nominalQuota` is `guaranteed`, and its sum with `borrowingLimit` is `max`.
- `lendingLimit` lowers each other queue's `max`. Several queues together can still borrow more.
- A resource that a queue does not cover has a `max` of 0 if another queue covers it, and else no limit.
- A ResourceFlavor is a QuotaFlavor, unless it has no labels, no tolerations and no alternative. A pod gets one flavor,
  not one for each resource group.
- `namespaceSelector` is `namespaces`, with the names that match now.
- `StrictFIFO` is a `backfillFor` of `0s`, and `BestEffortFIFO` is a `backfillFor` of a year.
- `reclaimWithinCohort` is `eviction.whenBorrowing` on the tree's other queues, and `withinClusterQueue` is
  `eviction.whenOutranked`.
- `fairSharing.weight` is `weight`, scaled with its siblings' to whole numbers.
"""
