# Cases that last for days, and so are evaluated less often.
rule_files: [alerts.yml]
evaluation_interval: 30m

tests:
  - name: labels in daily batches, which end after the third
    interval: 5m
    input_series:
      - { series: 'boltzflow_events_decided_total{job="j"}', values: 0+50x1600 }
      - { series: 'boltzflow_labels_total{job="j",fate="matched"}', values: 0x11 100x287 200x287 300x1012 }
      - { series: 'boltzflow_baseline_cost{job="j"}', values: 50x1600 }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2d
        exp_samples: []
      - { expr: *firing, eval_time: 5d, exp_samples: [] }
      - expr: *firing
        eval_time: 5d3h
        exp_samples: [{ labels: '{alertname="BoltzflowLabelsStopped"}', value: 1 }]
