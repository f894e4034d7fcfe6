# Prometheus's alert rules for Tidewire. The last needs the scrape job to be named "tidewire".
groups:
  - name: tidewire
    rules:
      - alert: TidewireTaskFailed
        expr: tidewire_task_state{state="FAILED"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.connector }} has failed"
          description: Its status has the cause and the remedy. Mend that, and restart it.
      - alert: TidewireNoProgress
        expr: tidewire_time_since_progress_seconds > 300 unless ignoring (state) tidewire_task_state{state="FAILED"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.connector }} has got nowhere for five minutes"
          description: Its status says what it is waiting for, or why it keeps trying again.
      - alert: TidewireRetrying
        expr: increase(tidewire_retries_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.connector }} keeps starting over"
          description: Its last error is in the console.
      - alert: TidewireSourceLagging
        expr: tidewire_source_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.connector }} is over five minutes behind the log"
          description: If the lag nears the binlog's retention, raise that.
      - alert: TidewireSinkFallingBehind
        expr: tidewire_consumer_lag_records > 100000 and deriv(tidewire_consumer_lag_records[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.connector }} is falling behind its topics"
          description: Look at the target's load, or add partitions and tasks.
      - alert: TidewireDeadLetters
        expr: increase(tidewire_dead_letters_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.connector }} is passing over messages"
          description: The console lists the latest.
      - alert: TidewireTopicMissing
        expr: tidewire_missing_topics > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.connector }} is waiting for a topic that does not exist"
          description: Start its source, or correct the topic's name.
      - alert: TidewireWorkerDown
        expr: up{job="tidewire"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The worker {{ $labels.instance }} does not answer"
          description: Its tasks have moved, if the cluster has another worker.
