"""What the conditions and measures are called in tables and figures."""

NO_MODEL = " (no model)"
HISTORY, LAST = "the rounds played", "the last token"
PREDICTION = "predicts the donor's move"
BEST, COPY = "chooses the best reply to it", "chooses that same move"
OWN_MOVE = "control: chooses a donor's own move"
PREDICTS, REPLIES = "predicts the partner's move", "plays the best reply"
REPEATS, ECHOES = "continues its own pattern", "plays the partner's move"
INDUCTION, RANDOM_HEADS = "induction heads", "random heads"
PLANTED_ROLES = "the planted move", "the best reply after the switch", "the third move"
METHODS = ("simulation", "confidence")
FAULTS = ("wrong pointer", "wrong payload", "no clear pointer")
CONTROL = "right answers with the right pointer"
