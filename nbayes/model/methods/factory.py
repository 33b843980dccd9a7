"""Creating a method from its hyperparameters."""

from nbayes.model.methods.base import Hyperparameters, Method
from nbayes.model.methods.ensemble import Ensemble
from nbayes.model.methods.leave_one_out import LeaveOneOutMultinomial
from nbayes.model.methods.textbook import Bernoulli, Complement, Gaussian, Multinomial
from nbayes.model.methods.training_statistics import TrainingStatistics

LEAVE_ONE_OUT_METHOD = "leave_one_out"  # for finding label issues; not a value of the `method` setting

METHODS: dict[str, type[Method]] = {
    "auto": Ensemble,
    "multinomial": Multinomial,
    "categorical": Multinomial,
    "gaussian": Gaussian,
    "complement": Complement,
    "bernoulli": Bernoulli,
    LEAVE_ONE_OUT_METHOD: LeaveOneOutMultinomial,
}


def create_method(training_statistics: TrainingStatistics, hyperparameters: Hyperparameters) -> Method:
    """Return the method that `hyperparameters.method` names."""
    return METHODS[hyperparameters.method](training_statistics, hyperparameters)
