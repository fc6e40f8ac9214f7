# Latency objectives in seconds, a rule for each service that has no `objective` in the agent's
# config. HtlLatencyOverObjective pages when a service stays above its objective.
groups:
  - name: htl-objectives
    rules:
      - record: model:htl_latency_objective:seconds
        labels: {model: example} # the service's name in the agent's config
        expr: vector(0.25)
