"""sysstat's recordings, in each form that sar and sadf write."""
