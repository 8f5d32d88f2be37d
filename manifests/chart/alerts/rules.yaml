# A Prometheus rule file, which the chart also ships as a PrometheusRule. docs/runbook.md has an entry for each alert.
#
# Gauges pass through max or min before any sum: for one scrape after a handover, two replicas can both have them.
# That also drops the replica's labels, so an alert about a queue keeps firing through a change of leader.
groups:
  - name: quota-gatekeeper.controller
    rules:
      - alert: QuotaGatekeeperDown
        expr: absent(quota_gatekeeper_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of quota-gatekeeper answers Prometheus.
          description: If none runs, pods of queues cannot be created, and waiting pods are not released.

      - alert: QuotaGatekeeperNoLeader
        expr: max(quota_gatekeeper_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of quota-gatekeeper leads.
          description: New pods are gated, and none is released.

      - alert: QuotaGatekeeperLeaderFlapping
        expr: sum(changes(quota_gatekeeper_leader[1h])) > 6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The leader of quota-gatekeeper keeps changing.
          description: Replicas took or lost the lead {{ $value }} times in an hour. Releases pause at each change.

      - alert: QuotaGatekeeperReleasesStuck
        expr: >-
          max(quota_gatekeeper_releases_pending) > 0
          unless sum(rate(quota_gatekeeper_release_latency_seconds_count[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods have their quota, but no release succeeds.
          description: "{{ $value }} pods wait for the write that removes their gate."

      # A missing object, a lost race and an expired watch are part of normal work.
      - alert: QuotaGatekeeperApiErrors
        expr: sum by (instance, code) (rate(quota_gatekeeper_api_errors_total{code!~"404|409|410"}[5m])) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests to the API server keep failing.
          description: Requests from {{ $labels.instance }} fail with {{ $labels.code }}.

      - alert: QuotaGatekeeperWebhookSlow
        expr: >-
          histogram_quantile(0.99, sum by (instance, le) (rate(quota_gatekeeper_webhook_duration_seconds_bucket[5m])))
          > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook slows the creation of pods.
          description: "{{ $labels.instance }} takes over a second for more than 1% of pods. The timeout is 10 s."

      - alert: QuotaGatekeeperCertificateExpiring
        expr: min(quota_gatekeeper_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate was not renewed.
          description: It has under 14 days left. Once it expires, the API server cannot call the webhook.

      - alert: QuotaGatekeeperConfigurationRefused
        expr: min(quota_gatekeeper_configuration_valid) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: YuniKorn's queue configuration is invalid.
          description: The last good one stays in force. If there was none, every pod is released.

  - name: quota-gatekeeper.queues
    rules:
      # Descendants are not ready either, but only the top of the subtree has something to correct.
      - alert: QuotaGatekeeperQueueInvalid
        expr: >-
          min by (queue) (quota_gatekeeper_queue_ready) == 0
          unless on (queue) (
            quota_gatekeeper_queue_info
            and on (parent) label_replace(quota_gatekeeper_queue_ready == 0, "parent", "$1", "queue", "(.*)")
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A queue is invalid.
          description: >-
            Edits of {{ $labels.queue }} have no effect. Its last valid settings stay in force, and if it was never
            valid, its pods and its descendants' wait.

      - alert: QuotaGatekeeperPodsCannotRun
        expr: >-
          sum by (queue, reason) (max by (__name__, queue, reason) ({
            __name__=~"quota_gatekeeper_waiting_pods|quota_gatekeeper_waiting_jobs",
            reason=~"ExceedsMax|LimitsRequired|NamespaceNotAllowed|NoFlavor|QueueNotFound|QueueNotLeaf"
          })) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods or Jobs wait for something that freed quota will not cure.
          description: "{{ $value }} pods or Jobs of {{ $labels.queue }} wait as {{ $labels.reason }}."

      # A refused pod or Job loses its reason for as long as each new attempt takes.
      # max_over_time drops a metric's name, so the two are read apart, and `kind` keeps them apart until the sum.
      - alert: QuotaGatekeeperReleasesFailing
        expr: >-
          sum by (queue) (
            max by (queue) (max_over_time(quota_gatekeeper_waiting_pods{reason="ReleaseRefused"}[2m]))
            or label_replace(
              max by (queue) (max_over_time(quota_gatekeeper_waiting_jobs{reason="ReleaseRefused"}[2m])),
              "kind", "Job", "", ""
            )
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods or Jobs fit their queue, but their release keeps failing.
          description: The release of {{ $value }} pods or Jobs of {{ $labels.queue }} is refused, fails or times out.

      - alert: QuotaGatekeeperReleasedButUnbound
        expr: max by (queue) (quota_gatekeeper_unbound_pods{overdue="true"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Released pods hold quota but have no node.
          description: "{{ $value }} pods of {{ $labels.queue }} have had no node for longer than its gangTimeout."

      # A gang that lets go at the default gangTimeout stays below this. One that keeps failing, between pauses, does not.
      - alert: QuotaGatekeeperNodesIdle
        expr: >-
          count_over_time((sum by (queue, flavor) (rate(quota_gatekeeper_idle_seconds_total[3m])) > 0)[1h:1m]) > 30
          and sum by (queue, flavor) (rate(quota_gatekeeper_idle_seconds_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes are paid for while the rest of their gang has none.
          description: Partly placed gangs of {{ $labels.queue }} held nodes for {{ $value }} minutes of the last hour.

      # The series goes for a moment at a change of leader.
      - alert: QuotaGatekeeperGuaranteeUnmet
        expr: max by (queue, resource) (max_over_time(quota_gatekeeper_guarantee_unmet[2m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A queue does not get its guarantee.
          description: Pods or Jobs of {{ $labels.queue }} have waited half an hour for guaranteed {{ $labels.resource }}.

      - alert: QuotaGatekeeperNamespaceBypassed
        expr: max by (namespace) (max_over_time(quota_gatekeeper_namespace_bypassed[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A namespace's new pods skip the gate.
          description: No max holds back the new pods of namespace {{ $labels.namespace }}.

      # A budget of 0 is a ban, and not news.
      - alert: QuotaGatekeeperBudgetNearlySpent
        expr: >-
          max by (queue, flavor, resource) (quota_gatekeeper_queue_budget_used_hours)
          / (max by (queue, flavor, resource) (quota_gatekeeper_queue_budget_hours) > 0) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A queue's budget is nearly spent, or spent.
          description: >-
            {{ $labels.queue }} has used {{ $value | humanizePercentage }} of its budget of {{ $labels.resource }}.

      - alert: QuotaGatekeeperLongWait
        expr: >-
          max by (queue) (quota_gatekeeper_oldest_wait_seconds) > 6 * 3600
          unless on (queue) quota_gatekeeper_queue_info{mode="Hold"}
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A pod or a Job has waited for over six hours.
          description: The oldest pod or Job of {{ $labels.queue }} has waited {{ $value | humanizeDuration }}.

      - alert: QuotaGatekeeperQueueOverMax
        expr: >-
          max by (queue, resource) (quota_gatekeeper_queue_used) > max by (queue, resource) (quota_gatekeeper_queue_max)
          unless on (queue) quota_gatekeeper_queue_info{mode="Observe"}
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A queue uses more than its max.
          description: "{{ $labels.queue }} has been over its max of {{ $labels.resource }} for an hour."

      # Only growth counts: pods from before the install may run for months.
      - alert: QuotaGatekeeperPodsBypassGate
        expr: >-
          max(quota_gatekeeper_queue_bypassed_pods{queue="root"})
          - min(min_over_time(quota_gatekeeper_queue_bypassed_pods{queue="root"}[1h])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: More pods use quota without having passed the gate.
          description: Their number grew by {{ $value }} within an hour.
