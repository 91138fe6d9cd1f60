from . import (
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
from .agents import AGENTS
from .baselines import BestRule, FrequencyTable, NaiveModel
from .constrained import from_prior
from .domains import log_setting
from .ensemble import Ensemble
from .episodes import HORIZON, draw_episodes
from .inference import infer
from .logs import read_steps
from .machines import Machine
from .methods import by_count, pools_of
from .programs import ProgramError
from .recorder import Recorder, read_play
from .rules import decision_lists
from .sandbox import Script
from .settings import Settings
from .study import CLONING, OUR_CLONING, SEARCH, SIMPLE, Study
from .unseen import UNSEEN
from .world import LEFT, NAMES, RIGHT, STAY
from .writers import writer

__all__ = [
    "AGENTS",
    "CLONING",
    "HORIZON",
    "LEFT",
    "NAMES",
    "OUR_CLONING",
    "RIGHT",
    "SEARCH",
    "SIMPLE",
    "STAY",
    "UNSEEN",
    "BestRule",
    "Ensemble",
    "FrequencyTable",
    "Machine",
    "NaiveModel",
    "ProgramError",
    "Recorder",
    "Script",
    "Settings",
    "Study",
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
