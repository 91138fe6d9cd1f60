"""What the methods and their scores are called in tables and figures."""

CONFIDENCE = "confidence, answer tokens, tuned T"
PROBE, CAUSAL_PROBE, BACKGROUND_PROBE = (
    f"probe, {features}" for features in ("last token", "causal variable", "background")
)
TOKEN_LOSS, SIMULATION = "simulation, token loss", "simulation, output mapping"
VALUE_PROBE, DISTILLED = "value probe", "simulation, distilled"
AT_ANSWER = "control: simulation at the last token, near the top"
HEADLINE = (CONFIDENCE, PROBE, SIMULATION, VALUE_PROBE)  # one variant of each method
MEAN = "mean over shifts"
RAW, SCALED = "raw", "rescaled on validation"
KEYS = ["method", "scores", "prompts"]
AT_SITE = CAUSAL_PROBE, BACKGROUND_PROBE, SIMULATION
