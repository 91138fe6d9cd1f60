"""What the conditions and measures are called in tables and figures."""

NO_MODEL = " (no model)"
HISTORY, LAST = "the rounds played", "the last token"
PREDICTION = "predicts the donor's move"
BEST, COPY = "chooses the best reply to it", "chooses that same move"
METHODS = ("simulation", "confidence")
FAULTS = ("wrong pointer", "wrong payload", "no clear pointer")
CONTROL = "right answers with the right pointer"
