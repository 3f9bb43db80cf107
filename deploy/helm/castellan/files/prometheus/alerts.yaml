# Alerts for Castellan. Load this file with rule_files, or set the chart's prometheusRule.enabled.
# The expiry thresholds suit the default lifetimes: leaves of 24 hours, and CAs of years.
groups:
  - name: castellan
    rules:
      - alert: CastellanAbsent
        expr: absent(castellan_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No Castellan replica is being scraped.
      - alert: CastellanCannotSign
        expr: castellan_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot sign. Its /readyz says why."
      - alert: CastellanStateLost
        expr: castellan_problem{topic=~"continuity[.].*"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} found the CA's state lost, old or forked ({{ $labels.topic }}). Follow the runbook before you restart it."
      - alert: CastellanAccessPolicyNotInForce
        expr: castellan_problem{topic=~"access( .*)?"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Machines may be enforcing an old access policy ({{ $labels.topic }}). castellan access status has the file and line."
      - alert: CastellanProblem
        expr: castellan_problem{topic!~"continuity[.].*|access( .*)?"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a problem with {{ $labels.topic }}. Its log has the cause."
      - alert: CastellanSigningEndsSoon
        expr: castellan_signing_seconds_left < 24 * 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can sign for less than a day. Its KMS or upstream is down, or its chain is about to expire."
      - alert: CastellanCaExpiresSoon
        expr: castellan_ca_certificate_expiry_timestamp_seconds{role!="issuer"} - time() < 30 * 24 * 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.subject }} expires within 30 days."
      - alert: CastellanRotationOverdue
        expr: >-
          time() - castellan_rotation_wait_until_timestamp_seconds > 2 * 3600
          and ignoring (phase) castellan_rotation_phase{phase="stable"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A root rotation step is two hours overdue. See `castellan rotate status`.
      - alert: CastellanFailingRequests
        expr: >-
          sum by (job) (rate(castellan_refusals_total{kind=~"unavailable|overloaded|internal"}[5m]))
          / sum by (job) (rate(citadel_server_csr_count[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: More than 5% of requests fail through no fault of the caller's.
      - alert: CastellanRefusingCallers
        expr: >-
          sum by (job) (rate(castellan_refusals_total{kind=~"unauthenticated|denied|invalid"}[5m]))
          / sum by (job) (rate(citadel_server_csr_count[5m])) > 0.5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: More than half of all requests are refused. The audit log says whose, and why.
      - alert: CastellanCrlExpiresSoon
        expr: castellan_crl_next_update_timestamp_seconds - time() < 12 * 3600
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The revocation list of {{ $labels.subject }} expires within 12 hours, and peers may then refuse its whole chain."
      - alert: CastellanMachinesNotRenewing
        expr: max by (job) (castellan_machines{state="overdue"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} machines are overdue to renew. See `castellan machines list --only overdue`."
      - alert: CastellanMachinesExpired
        expr: max by (job) (castellan_machines{state="expired"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} machines have no valid certificate. Repair or forget those in `castellan machines list --only expired`."
      - alert: CastellanMachineCloned
        expr: max by (job) (castellan_machines{state="cloned"}) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} machines may have been cloned, or their keys stolen. See `castellan machines list --only cloned`."
