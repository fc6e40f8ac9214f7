"""The learners by name."""

from htl_trainer.diagnosis.learners.base import Learner
from htl_trainer.diagnosis.learners.smooth import Network, SupportVectors
from htl_trainer.diagnosis.learners.trees import Forest, Tree, XGBoost

LEARNERS: dict[str, type[Learner]] = {
    "forest": Forest,
    "tree": Tree,
    "xgboost": XGBoost,
    "network": Network,
    "svm": SupportVectors,
}
