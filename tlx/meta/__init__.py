"""Meta-learning: one inner loop, the ways to differentiate it, and the methods built on it."""

from tlx.core.types import Context, LossOutput, Mean
from tlx.meta.anil import ANIL
from tlx.meta.base import Base
from tlx.meta.checking import check_meta_gradient
from tlx.meta.differentiation import Exact, FirstOrder, Implicit, ReverseOverReverse, Truncated
from tlx.meta.hyperparameters import Hyperparameters
from tlx.meta.inner_loop import InnerLoop
from tlx.meta.lstm_optimizer import LSTMOptimizer
from tlx.meta.maml import MAML, FirstOrderMAML, ImplicitMAML
from tlx.meta.maml_plus_plus import MAMLPlusPlus
from tlx.meta.mann import MANN
from tlx.meta.matching import MatchingNet
from tlx.meta.meta_sgd import MetaSGD
from tlx.meta.method import Method
from tlx.meta.proto_maml import ProtoMAML
from tlx.meta.prototypes import ProtoNet, SemiSupervisedProtoNet
from tlx.meta.reptile import Reptile
from tlx.meta.snail import SNAIL

__all__ = [
  "ANIL",
  "MAML",
  "MANN",
  "SNAIL",
  "Base",
  "Context",
  "Exact",
  "FirstOrder",
  "FirstOrderMAML",
  "Hyperparameters",
  "Implicit",
  "ImplicitMAML",
  "InnerLoop",
  "LSTMOptimizer",
  "LossOutput",
  "MAMLPlusPlus",
  "MatchingNet",
  "Mean",
  "MetaSGD",
  "Method",
  "ProtoMAML",
  "ProtoNet",
  "Reptile",
  "ReverseOverReverse",
  "SemiSupervisedProtoNet",
  "Truncated",
  "check_meta_gradient",
]
