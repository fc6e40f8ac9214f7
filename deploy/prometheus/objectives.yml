# Your latency objectives, in seconds: one rule for each service. This is the only file to edit.
# HtlLatencyOverObjective pages when a service stays above its objective.
groups:
  - name: htl-objectives
    rules:
      - record: model:htl_latency_objective:seconds
        labels: {model: example} # the service's name in the agent's config
        expr: vector(0.25)
