# Prometheus rules for one cluster, whose processes are scraped as the job "assay".
groups:
  - name: assay
    rules:
      - alert: AssayNoLeader
        expr: (sum(assay_coordinator_leading) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: No coordinator leads. A majority of them must be up.}
      - alert: AssayProcessDown
        expr: up{job="assay"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: AssayCoordinatorCutOff
        expr: assay_coordinator_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} knows no leader."}
      - alert: AssayCoordinatorBehind
        expr: scalar(max(assay_raft_applied_index)) - assay_raft_applied_index > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is far behind in the log. Check its disk."}
      - alert: AssayJobStalled
        expr: changes(assay_job_sealed_round[30m]) == 0 and assay_job_sealed_round offset 30m
        labels: {severity: warning}
        annotations: {summary: "Job {{ $labels.job_id }} has sealed nothing for half an hour. Its status says why."}
      - alert: AssayManyConvictions
        expr: max(assay_convictions_total) - max(assay_convictions_total offset 1h) > 5
        labels: {severity: warning}
        annotations: {summary: "Cheats keep coming back. Raise --min-stake, or admit workers only by invitation."}
      - alert: AssayNoVerifier
        expr: sum(assay_peers{role="verifier"}) == 0 and sum(assay_jobs{state="running"}) > 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: The leader does every audit itself.}
      - alert: AssayMoneyHeldUp
        expr: assay_treasury_held_up == 1
        for: 30m
        labels: {severity: critical}
        annotations: {summary: Deposits or payouts wait. assay cluster status says for what.}
      - alert: AssayWalletShort
        expr: assay_treasury_shortfall_piconero > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: The wallet holds less than is owed and payouts have stopped. See assay payouts status.}
      - alert: AssayPayoutStuck
        expr: assay_payout_stuck == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No block takes a payout and all others wait. assay payouts replace resolves that.}
      - alert: AssayDeepReorg
        expr: assay_reversed_transactions > 0
        labels: {severity: critical}
        annotations: {summary: A reorg has reversed settled transactions. assay payouts status names them.}
      - alert: AssayDepositsUnassigned
        expr: assay_unassigned_deposits > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: Deposits wait for an admin to say whose they are. assay payouts status lists them.}
      - alert: AssayCertificateEnding
        expr: assay_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} ends within two weeks. Run assay cert renew."}
      - alert: AssayCallsFailing
        expr: sum by (instance) (rate(grpc_server_handled_total{job="assay", grpc_code=~"Internal|Unknown|DataLoss"}[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Calls fail on {{ $labels.instance }}. Its log has the details."}
      - alert: AssayPeerDisconnected
        expr: assay_peer_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot join. Its /readyz says why."}
      - alert: AssayGPUHot
        expr: assay_gpu_temperature_celsius > 90
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "GPU {{ $labels.gpu }} of {{ $labels.peer }} is over 90 °C, where faults look like fraud."}
