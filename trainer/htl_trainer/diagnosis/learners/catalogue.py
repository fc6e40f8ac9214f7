"""The learners by name."""

from htl_trainer.diagnosis.learners.base import Learner
from htl_trainer.diagnosis.learners.blend import Blend
from htl_trainer.diagnosis.learners.smooth import Network, SupportVectors
from htl_trainer.diagnosis.learners.trees import Forest, Tree, XGBoost

PAPER_LEARNERS: dict[str, type[Learner]] = {
    "forest": Forest,
    "tree": Tree,
    "xgboost": XGBoost,
    "network": Network,
    "svm": SupportVectors,
}
LEARNERS: dict[str, type[Learner]] = {"blend": Blend, **PAPER_LEARNERS}
