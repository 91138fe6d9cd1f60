from . import (
    agents,
    constrained,
    figures,
    grammar,
    household,
    partnr,
    players,
    protocols,
    render,
    search,
    tables,
)
from .baselines import BestRule, FrequencyTable
from .constrained import from_prior
from .domains import log_setting
from .ensemble import Ensemble
from .episodes import HORIZON, OBSERVED, draw_episodes
from .inference import infer
from .logs import read_steps
from .machines import Machine
from .methods import by_count, pools_of
from .programs import ProgramError
from .protocols import MULTI, NEW_LAYOUT, ROLLOUT, SINGLE
from .recorder import Recorder, read_play
from .rules import decision_lists
from .sandbox import Sandboxed, Script
from .settings import Settings
from .study import CLONING, SEARCH, SIMPLE, Study
from .unseen import UNSEEN
from .world import LEFT, NAMES, RIGHT, STAY
from .writers import writer

__all__ = [
    "CLONING",
    "HORIZON",
    "LEFT",
    "MULTI",
    "NAMES",
    "NEW_LAYOUT",
    "OBSERVED",
    "RIGHT",
    "ROLLOUT",
    "SEARCH",
    "SIMPLE",
    "SINGLE",
    "STAY",
    "UNSEEN",
    "BestRule",
    "Ensemble",
    "FrequencyTable",
    "Machine",
    "ProgramError",
    "Recorder",
    "Sandboxed",
    "Script",
    "Settings",
    "Study",
    "agents",
    "by_count",
    "constrained",
    "decision_lists",
    "draw_episodes",
    "figures",
    "from_prior",
    "grammar",
    "household",
    "infer",
    "log_setting",
    "partnr",
    "players",
    "pools_of",
    "protocols",
    "read_play",
    "read_steps",
    "render",
    "search",
    "tables",
    "writer",
]
