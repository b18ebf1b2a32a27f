# For `promtool test rules`: each alert fires on its fault, for the right rank or NIC, and on no other.
rule_files: [../../config/alerts.yml]
evaluation_interval: 1m
tests:
  - name: rank 1 is late, rank 0 passes that wait on to rank 2, and all calls move
    interval: 1m
    input_series:
      - { series: 'weft_up{host="a",job_id="7",communicator="c",rank="0"}', values: 1+0x40 }
      - { series: 'weft_up{host="b",job_id="7",communicator="c",rank="1"}', values: 1+0x40 }
      - { series: 'weft_up{host="b",job_id="7",communicator="c",rank="2"}', values: 1+0x40 }
      - { series: 'weft_stalled{host="a",job_id="7",communicator="c",rank="0"}', values: 1+0x40 }
      - { series: 'weft_calls_total{host="a",job_id="7",communicator="c",rank="0",call="barrier"}', values: 0+9x40 }
      - { series: 'weft_wait_seconds_total{host="a",job_id="7",communicator="c",rank="0",peer="1"}', values: 0+30x40 }
      - { series: 'weft_wait_seconds_total{host="b",job_id="7",communicator="c",rank="2",peer="0"}', values: 0+30x40 }
      - { series: 'weft_link_up{host="a",job_id="7",communicator="c",rank="0",peer="1",device="eth0"}', values: 1+0x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 35m
        exp_samples:
          - labels: ALERTS{alertname="WeftStraggler",alertstate="firing",severity="warning",host="b",job_id="7",communicator="c",rank="1"}
            value: 1

  - name: one rank has failed and one hangs, one link is down and one flaps
    interval: 1m
    input_series:
      - { series: 'weft_up{host="a",communicator="c",rank="0"}', values: 1 1 0+0x40 }
      - { series: 'weft_failed_ranks{host="a",communicator="c",rank="0"}', values: 0 0 1+0x40 }
      - { series: 'weft_stalled{host="b",communicator="d",rank="1"}', values: 0 1+0x40 }
      - { series: 'weft_calls_total{host="b",communicator="d",rank="1",call="barrier"}', values: 5+0x40 }
      - { series: 'weft_link_up{host="a",communicator="c",rank="0",peer="1",device="eth0"}', values: 0+0x40 }
      - { series: 'weft_link_up{host="a",communicator="c",rank="0",peer="2",device="eth0"}', values: 0+0x40 }
      - { series: 'weft_link_failovers_total{host="a",communicator="c",rank="0",peer="1",device="eth0"}', values: 1+0x40 }
      - { series: 'weft_link_failovers_total{host="a",communicator="c",rank="0",peer="1",device="eth1"}', values: 0+1x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 35m
        exp_samples:
          - labels: ALERTS{alertname="WeftRankFailed",alertstate="firing",severity="critical",host="a",communicator="c",rank="0"}
            value: 1
          - labels: ALERTS{alertname="WeftRankStalled",alertstate="firing",severity="critical",host="b",communicator="d",rank="1"}
            value: 1
          - labels: ALERTS{alertname="WeftLinkDown",alertstate="firing",severity="warning",host="a",device="eth0"}
            value: 1
          - labels: ALERTS{alertname="WeftLinkFlapping",alertstate="firing",severity="warning",host="a",device="eth1"}
            value: 1
