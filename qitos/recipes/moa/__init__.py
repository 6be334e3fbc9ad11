"""Mixture-of-Agents (Wang et al. 2024, arXiv 2406.04692)."""

from qitos.recipes.moa.agent import MoAOrchestrator
from qitos.recipes.moa.critic import MoACritic
from qitos.recipes.moa.state import MoARecipeState
from qitos.recipes.moa.system import build_moa_system

AGENTS = [MoAOrchestrator]

__all__ = ["MoACritic", "MoAOrchestrator", "MoARecipeState", "build_moa_system"]
