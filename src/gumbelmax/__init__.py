"""Exact, repeatable weighted sampling by the Gumbel-max trick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gumbelmax._loading import LOADING

__version__ = "0.1.0"

# Names load on first use, so that importing the package does not import Numba.
_MODULES = {
    "sample": "sampling.indices",
    "race": "sampling.race",
    "gumbel_noise": "sampling.noise",
    "AliasTable": "sampling.alias",
    "Draws": "draws",
    "Reservoir": "reservoir",
    "sample_rows": "tables.rows",
    "sample_tokens": "sampling.tokens",
    "truncated_gumbel": "sampling.noise",
    "beam_sample": "search.sequences",
    "iter_distinct": "search.sequences",
    "posterior_noise": "search.posterior",
    "astar_sample": "search.astar",
    "AStarSamples": "search.astar",
    "log_partition": "search.partition",
    "LogPartition": "search.partition",
    "perturb_and_map": "search.perturbation",
    "PerturbedStates": "search.perturbation",
    "ChainSolver": "search.chains",
    "CutSolver": "search.cuts",
    "simulate_jumps": "search.jumps",
    "JumpPath": "search.jumps",
    "inclusion_probabilities": "probabilities.ranks",
    "placement_probabilities": "probabilities.ranks",
    "exposure": "probabilities.ranks",
    "ranking_log_prob": "probabilities.outcomes",
    "subset_log_prob": "probabilities.outcomes",
    "evaluate_policy": "policy.evaluation",
    "PolicyEvaluator": "policy.evaluation",
    "PolicyReport": "policy.report",
    "audit": "auditing.checks",
    "Audit": "auditing.report",
}

_ADAPTERS = {"hf", "torch"}  # need an extra

if TYPE_CHECKING:
    from gumbelmax import hf as hf
    from gumbelmax import torch as torch
    from gumbelmax.auditing.checks import audit as audit
    from gumbelmax.auditing.report import Audit as Audit
    from gumbelmax.draws import Draws as Draws
    from gumbelmax.policy.evaluation import PolicyEvaluator as PolicyEvaluator
    from gumbelmax.policy.evaluation import evaluate_policy as evaluate_policy
    from gumbelmax.policy.report import PolicyReport as PolicyReport
    from gumbelmax.probabilities.outcomes import ranking_log_prob as ranking_log_prob
    from gumbelmax.probabilities.outcomes import subset_log_prob as subset_log_prob
    from gumbelmax.probabilities.ranks import exposure as exposure
    from gumbelmax.probabilities.ranks import inclusion_probabilities as inclusion_probabilities
    from gumbelmax.probabilities.ranks import placement_probabilities as placement_probabilities
    from gumbelmax.reservoir import Reservoir as Reservoir
    from gumbelmax.sampling.alias import AliasTable as AliasTable
    from gumbelmax.sampling.indices import sample as sample
    from gumbelmax.sampling.noise import gumbel_noise as gumbel_noise
    from gumbelmax.sampling.noise import truncated_gumbel as truncated_gumbel
    from gumbelmax.sampling.race import race as race
    from gumbelmax.sampling.tokens import sample_tokens as sample_tokens
    from gumbelmax.search.astar import AStarSamples as AStarSamples
    from gumbelmax.search.astar import astar_sample as astar_sample
    from gumbelmax.search.chains import ChainSolver as ChainSolver
    from gumbelmax.search.cuts import CutSolver as CutSolver
    from gumbelmax.search.jumps import JumpPath as JumpPath
    from gumbelmax.search.jumps import simulate_jumps as simulate_jumps
    from gumbelmax.search.partition import LogPartition as LogPartition
    from gumbelmax.search.partition import log_partition as log_partition
    from gumbelmax.search.perturbation import PerturbedStates as PerturbedStates
    from gumbelmax.search.perturbation import perturb_and_map as perturb_and_map
    from gumbelmax.search.posterior import posterior_noise as posterior_noise
    from gumbelmax.search.sequences import beam_sample as beam_sample
    from gumbelmax.search.sequences import iter_distinct as iter_distinct
    from gumbelmax.tables.rows import sample_rows as sample_rows
else:
    __all__ = list(_MODULES)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    def __getattr__(name: str) -> Any:
        if name in _ADAPTERS:
            with LOADING:
                return import_module(f"gumbelmax.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'gumbelmax' has no attribute {name!r}")
        with LOADING:
            value = globals()[name] = getattr(import_module(f"gumbelmax.{_MODULES[name]}"), name)
        return value
