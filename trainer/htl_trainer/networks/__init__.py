"""The feed-forward networks of the heterogeneous-transfer paper.

Only `training` imports TensorFlow, which takes seconds: import it where a network is fitted.
"""
