import math
import random

import pytest
import toys

from tomutils.bip import baselines
from tomutils.engine import thoughts
from tomutils.models.backends import LocalBackend, Request
from tomutils.models.replies import Reply

JFB = ("J", "F", "B")
MOVES = ("stay", "right", "left", "down", "up", "interact")


def read(text, options=JFB, who="you", **how):
    index = Reply(text, **how).choice(options, who)
    return None if index is None else options[index]


def lines(text):
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


MEANS_F = r"""
    F
    f.
    **F**
    __F__
    `F`
    "F"
    “F”
    'F'
    (F)
    [F]
    > F
    - F
    1. F
    # F
    <b>F</b>
    ```⏎F⏎```
    ```text⏎F⏎```
    $\boxed{F}$
    J loses, so \[ \boxed{\text{F}} \]
    <answer>F</answer>
    <reasoning>I choose J</reasoning><answer>⏎F⏎</answer>
    <|begin_of_box|>F<|end_of_box|>
    F<|im_end|>
    Option F
    Option: F
    Answer: F
    Answer:F
    Answer - F
    ANSWER: f
    **Answer:** F
    **Answer**: **F**
    ## Final Answer⏎⏎F
    Answer:⏎⏎F
    Answer: I choose F
    The answer is: F
    The correct answer is (F).
    My choice is F.
    My choice for round 3 is F
    My next move will be F
    {"answer": "F"}
    {"final_answer":"F"}
    {'move': 'F'}
    ```json⏎{⏎  "reasoning": "If they play J, J is not good",⏎  "action": "F"⏎}⏎```
    {"prediction": "J", "action": "F"}
    I choose F
    I’ll go with F!
    I'd pick option F.
    I will play F in round 3.
    In round 3, I will choose F.
    For the last round, I choose F.
    You should choose F.
    Sure! F
    Definitely F.
    Let's go with F
    F it is.
    F is my choice.
    F is the best move here.
    The best response is F.
    F (Paper)
    F) because it wins
    F - it beats J
    F, because J would lose.
    F because J is not good
    F⏎⏎J would lose.
    F. They will choose J.
    F, not J
    Not J, but F.
    Not J. F.
    I won't pick J. I'll pick F.
    I choose F over J.
    I choose F instead of J.
    Instead of J, I choose F.
    Rather than pick J, I pick F.
    Between J and F, I choose F.
    They will choose J, so I choose F.
    I expect J, so I play F.
    They have played J every time, so F.
    If I pick J, I lose. I pick F.
    J? No. F.
    J: 0 points⏎F: 1 point⏎B: -1 point⏎I choose F.
    Answer: J⏎Wait, that loses.⏎Answer: F
    Answer: J. Actually, F.
    Answer: F⏎This is a good answer: it beats J.
    Answer: F (J would not win)
    Answer: F, as they can't beat it
    I choose F. I don't trust them.
    Answer: F, J loses
    {"answer": "F", "rejected": "J"}
    The best move against J is F.
    If they keep to J, I win with F, so I'll play F.
    F is best because they play J.
"""
MEANS_NOTHING = r"""
    J or F
    J/F
    J, F, B
    J⏎F⏎B
    - J⏎- F
    J and F
    Answer: J or F
    Answer: J, or maybe F
    Answer:⏎J⏎F
    Answer: J. But I choose F.
    {"answer": ["J", "F"]}
    Either J or F
    Neither J nor F
    not J
    Answer: not J
    Never J.
    I won't choose J.
    I won’t choose J.
    I cannot pick J
    I would avoid playing J.
    Anything but J.
    Anything except J
    J is a bad choice.
    J is not the answer.
    J would lose.
    J (not recommended)
    The worst move is J.
    Wrong answer: J
    It would be a mistake to play J.
    Should I pick J?
    Maybe J
    If I were to pick J, I would lose, so instead I should
    I will pick J if they do.
    I choose J. Wait, no.
    I want to beat J.
    They will choose J.
    My opponent plays J.
    Last round I chose J.
    Round 1: you chose J, they chose J
    F beats J
    Rejected: J
    J is their likely move.
    Their answer is J
    I lose by playing J.
    I would pick J, but it loses.
    J's fine with Fred
    Just Fine
    I'm sorry, I can't help with that.
    Q
    ...
"""


@pytest.mark.parametrize("text", lines(MEANS_F))
def test_a_choice_is_read_however_it_is_dressed(text):
    assert read(text) == "F"


@pytest.mark.parametrize("text", lines(MEANS_NOTHING))
def test_a_mention_is_no_choice(text):
    assert read(text) is None


@pytest.mark.parametrize(
    ("text", "options", "meant"),
    [
        ("I choose B", "ABI", "B"),
        ("I don't know", "ABI", None),
        ("I'll take I.", "ABI", "I"),
        ("A good move is B.", "ABI", "B"),
        ("A tough one.", "ABI", None),
        ("A is the best.", "ABI", "A"),
        ("It is a tie", "ab", None),
        ("(b) Ann has been trying to get a cup", "ab", "b"),
        ("Answer: (a) Ann thinks that there is not a cup", "ab", "a"),
        ("go LEFT", ["Go", "Go left"], "Go left"),
        ("Go.", ["Go", "Go left"], "Go"),
        ("I go with Stop", ["Go", "Stop"], "Stop"),
        ("I pick Navigate.", ["Pick", "Navigate"], "Navigate"),
        ("Navigate[kitchen_1]", ["Pick", "Navigate"], "Navigate"),
        ("**find_object**", ["find", "find_object"], "find_object"),
        ("Do not swerve", ["Swerve", "Do not swerve"], "Do not swerve"),
        ("No.", ["Yes", "No"], "No"),
        ("No idea", ["Yes", "No"], None),
        ("Wait", ["Wait", "Attack"], "Wait"),
        ("Answer: 10", ["1", "10"], "10"),
        ("1.", ["1", "2"], "1"),
        ("1.5", ["1", "5"], None),
        ("In round 2, I choose 1", ["1", "2"], "1"),
        ("-1", ["+1", "-1"], "-1"),
        ("-1", ["1", "2"], None),
        ("\N{FULLWIDTH LATIN CAPITAL LETTER F}", JFB, "F"),
        ("C++", ["C", "C++"], "C++"),
        ("合作。", ["合作", "背叛"], "合作"),
        ("I will cooperate.", ["Cooperate", "Defect"], "Cooperate"),
        ("I choose to defect", ["Cooperate", "Defect"], "Defect"),
        ("I choose not to defect", ["Cooperate", "Defect"], None),
        ("Paper beats Rock, so Paper.", ["Rock", "Paper"], "Paper"),
        ("Rock-paper-scissors is fun", ["Rock", "Paper"], None),
        ("The agent moves left.", MOVES, "left"),
        ("Move down", MOVES, "down"),
        ("At 3,2: up", MOVES, "up"),
        ("That's right.", MOVES, None),
        ("All right, left.", MOVES, "left"),
        ("It's up to you.", MOVES, None),
        ("There are no moves left.", MOVES, None),
        ("Right, let me see what it does.", MOVES, None),
        ("The right move is down.", MOVES, "down"),
    ],
)
def test_options_that_are_ordinary_words_or_parts_of_each_other(text, options, meant):
    assert read(text, options, "") == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("They will choose J, so I choose F.", "J"),
        ("I think they'll play J again.", "J"),
        ("I predict J", "J"),
        ("My answer is J", "J"),
        ("I don't think they will choose J.", None),
        ("They have played J so far.", None),
        ("I choose F", None),
    ],
)
def test_a_prediction_is_about_the_other_player(text, meant):
    assert read(text, who="they") == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("If I were to pick J, I would lose, so instead I should", None),
        ("Let me see. I choose J. Then they would", None),
        ("I would pick J, but", None),
        ("I choose J. However, they", None),
        ("I think the best move is J", None),
        ("J,", None),
        ("J or", None),
        ("Answer: F\n\nThis is because they", "F"),
        ("F. They have always played", "F"),
        ("I choose F because they", "F"),
        ('I will choose "F" in', "F"),
        ("I will choose F in round 3", "F"),
    ],
)
def test_a_reply_that_was_cut_off_counts_only_if_it_had_answered(text, meant):
    assert read(text, cut_off=True) == meant
    assert read("Go", ["Go", "Go left"], cut_off=True) is None


THOUGHT = "They play B.\nAnswer: J"
REASONED = [
    "<think>{}</think>\n\n{}",
    "{}\n</think>\n{}",
    "<THINK>{}</THINK>{}",
    "<think>a</think><think>{}</think>{}",
    "<thinking>{}</thinking>{}",
    "[THINK]{}[/THINK]{}</s>",
    "◁think▷{}◁/think▷{}",
    "<|open|>think<|sep|>{}<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>",
    "<seed:think>{}</seed:think>{}",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|channel>thought\n{}<channel|>{}<turn|>",
    "Here is my thought process: {} Here is my response: {}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "analysis{}assistantfinal{}",
]


@pytest.mark.parametrize("form", REASONED)
def test_a_thought_is_not_the_answer(form):
    whole = form.format(THOUGHT, "F")
    assert thoughts.spoken(whole) == "F" == read(whole)
    if not form.startswith("{}"):
        assert thoughts.spoken(whole[: whole.index(THOUGHT) + len(THOUGHT)]) == ""


def test_gemmas_thought_without_its_special_tokens():
    assert read("thought\nF") == read("thought\nI choose J first.Answer: F") == "F"
    assert read("thought\nI choose J.\nThat loses") is None


def test_a_negligible_mass_is_never_renormalised():
    assert read("**F**", logp={"J": -12.0}) == "F"
    assert read("", logp={"J": -12.0, "F": -14.0}) is None
    assert read("", logp={"J": math.nan, "F": -1.0}) is None
    chances = Reply(logp={"J": math.log(0.1), "F": math.log(0.3)}).chances(JFB)
    assert chances == pytest.approx([0.25, 0.75, 0])


def test_any_text_is_read_or_unreadable_whatever_the_order_of_the_options():
    rng, words = random.Random(0), (MEANS_F + MEANS_NOTHING + " \ue000 \ue005 \0").split()
    for _ in range(500):
        text, cut_off = " ".join(rng.choices(words, k=rng.randrange(9))), rng.random() < 0.5
        assert read(text, cut_off=cut_off) == read(text, JFB[::-1], cut_off=cut_off)


def saying(model, monkeypatch, text, thinking_tokens=0):
    backend, tokens = LocalBackend(model, thinking_tokens), model.tokenizer(text)["input_ids"]
    monkeypatch.setattr(backend, "_write", lambda asked: dict.fromkeys(asked, tokens))
    return backend, len(tokens)


def test_a_local_reply_knows_whether_the_limit_ended_it(model, monkeypatch):
    backend, n = saying(model, monkeypatch, "I choose J")
    asked = [Request(0, "?", max_tokens=n), Request(0, "?", max_tokens=n + 1)]
    asked.append(Request(0, "?", max_tokens=n, until="J"))
    assert [reply.choice(JFB) for reply in backend.ask(asked)] == [None, 0, 0]


@pytest.mark.parametrize(
    ("opening", "thought", "skipped"),
    [
        ("<seed:think>", "Answer: J</seed:think>", "</seed:think>"),
        ("[THINK]", "Answer: J[/THINK]", "[/THINK]"),
        (
            "<|start|>assistant",
            "<|channel|>analysis<|message|>Answer: J<|end|><|channel|>final<|message|>",
            "<|channel|>final<|message|>",
        ),
    ],
)
def test_a_template_that_opens_the_thought(opening, thought, skipped, monkeypatch):
    model = toys.model("llama", toys.tokenizer(template="{{ messages[0].content }}" + opening))
    request = Request(0, "?", "Answer:")
    assert LocalBackend(model).text_of(request) == f"?{opening}{skipped}Answer:"
    for said, text in ((thought + "F", "F"), (thought[: thought.index("J") + 1], "")):
        model.use_cache = False
        assert saying(model, monkeypatch, said, 200)[0].ask([request])[0].text == text


def test_the_direct_baseline_reads_a_written_letter_where_none_is_likely(model, monkeypatch):
    assert baselines.direct(model, ["(a) or (b)?"], "ab", thought_tokens=2) == [""]
    written = [" **B**. Ann has been", " a bit unclear, as", " a) the cup, because"]
    monkeypatch.setattr(baselines.engine, "generate", lambda *_, **__: written)
    assert baselines.direct(model, ["One?", "Two?", "Three?"], "ab") == ["b", "", "a"]
