# Prometheus alerting rules for a fleet of gateways, scraped as the job "weir".
groups:
  - name: weir
    rules:
      - alert: WeirUnreachable
        expr: up{job="weir"} == 0
        for: 15m
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: WeirUplinkDown
        expr: weir_bridge_up == 0 and weir_bridge_paused == 0
        for: 15m
        annotations: {summary: "The bridge {{ $labels.bridge }} is down, and messages are being kept"}
      - alert: WeirBacklogOld
        expr: weir_route_oldest_seconds > 3600
        annotations: {summary: "The route {{ $labels.route }} is over an hour behind"}
      - alert: WeirStoreFilling
        expr: weir_store_used_bytes / (weir_store_used_bytes + weir_store_room_bytes) > 0.8
        annotations: {summary: The store is over 80% full}
      - alert: WeirShortOutageCapacity
        expr: weir_outage_capacity_seconds < 12 * 3600
        for: 30m
        annotations: {summary: The store would not hold an outage of 12 hours}
      - alert: WeirRefusingMessages
        expr: increase(weir_messages_refused_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Messages are being refused: {{ $labels.cause }}"}
      - alert: WeirStoreFailing
        expr: weir_store_failing == 1 or weir_store_damage_reports > 0
        labels: {severity: critical}
        annotations: {summary: The disk is failing or has damaged data}
      - alert: WeirDeadLetters
        expr: weir_queue_messages{queue=~"queue/DLQ|orphaned"} > 0
        for: 1h
        annotations: {summary: "{{ $labels.queue }} holds messages that nobody will deliver"}
      - alert: WeirConfigRefused
        expr: weir_config_refused == 1
        for: 10m
        annotations: {summary: The configuration on disk is not the one that runs}
      - alert: WeirCertificateExpiring
        expr: weir_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        annotations: {summary: "{{ $labels.file }} expires within 30 days"}
