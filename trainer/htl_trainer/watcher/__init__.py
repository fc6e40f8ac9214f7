"""`htl-trainer watch`: keeping each service's model right while its hosts change."""
