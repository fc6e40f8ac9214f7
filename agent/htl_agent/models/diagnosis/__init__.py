"""Why a flow is slow: the classifier, what limits the flow, and the evidence in words."""
