import json

import pandas as pd
import pytest

from tomutils import TomutilsError, engine
from tomutils.lookback import Settings, Study, TextStory, ask_stories, free_text, read_stories
from tomutils.redraw import redraw
from tomutils.storage.files import DATA

SAMPLE = DATA / "examples/free_stories.csv"
TOMI = (
    "1 Ada entered the shed.\n2 The plum is in the red_tin.\n3 Where is the plum?\tred_tin\t1\n"
    "4 Bo moved it to the box.\n5 Where is it now?\tbox\t1\n"
    "1 Cy has a hat.\n2 Who has a hat?\tCy\t1\n"
)


def read(tmp_path, text):
    (path := tmp_path / "set.txt").write_text(text, encoding="utf-8")
    return read_stories(path)


def test_tomis_layout(tmp_path):
    told = "Ada entered the shed. The plum is in the red tin."
    assert read(tmp_path, TOMI.replace("\n", "\r\n")) == [
        TextStory(told, "Where is the plum?", "red tin"),
        TextStory(f"{told} Bo moved it to the box.", "Where is it now?", "box"),
        TextStory("Cy has a hat.", "Who has a hat?", "Cy"),
    ]


@pytest.mark.parametrize(
    ("choices", "answer"),
    [
        ("A. blue_pot, B. red_tin", "red_tin"),
        ("A. blue_pot, B. red_tin", "B"),
        (["blue pot", "red tin"], "Red tin"),
        ("blue pot | red tin", "red tin"),
    ],
)
def test_hi_toms_layout(tmp_path, choices, answer):
    row = {"deception": False, "story_length": 1, "question_order": 0, "sample_id": 0}
    row |= {"story": "1 Ada came in.\n2 It is in the red_tin.\n\n", "question": "Where is it?"}
    row |= {"choices": choices, "answer": answer}
    told, options = "Ada came in. It is in the red tin.", ("blue pot", "red tin")
    assert read(tmp_path, json.dumps({"data": [row]}, indent=4)) == [
        TextStory(told, "Where is it?", "red tin", options, type="order 0")
    ]


@pytest.mark.parametrize(("title", "mark"), [("", ";"), ("", ","), ("My set\n\n", "\t")])
def test_bigtoms_conditions(tmp_path, title, mark):
    cells = '"Ida bakes, and waits. It cools."', "Is it hot?", "It is cold.", "It is hot.\n"
    (story,) = read(tmp_path, title + mark.join(cells))
    assert (story.answer, story.choices) == ("It is cold.", ("It is cold.", "It is hot."))


def test_bigtoms_templates(tmp_path):
    cells = ["x."] * 19
    cells[:3] = "Ida cooks. She is hungry. It is hot. She knows that. It cools.", "She sees.", "No."
    cells[5], cells[8], cells[11] = "Hot or cold?", "Cold.", "Hot."
    true, false = read(tmp_path, ";".join(cells))
    assert (
        true.story
        == false.counterfactual
        == "Ida cooks. She is hungry. It is hot. It cools. She sees."
    )
    assert (true.answer, false.answer, false.pair.donor_answer) == ("Cold.", "Hot.", "Cold.")


def test_a_table_with_spans_gives_pairs():
    pair = read_stories(SAMPLE)[0].pair
    assert pair.spans == {"place": ("drawer", "basket")}
    assert pair.donor == pair.prompt.replace("drawer", "basket")
    assert pair.prompt.endswith("\nQuestion: Where will Ada look for the key?\nAnswer:")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 Ada came.\n2 Who came? Ada\n", "line 2: a story must end with a question, a tab"),
        ("1 Ada came.\nWho?\tAda\n", "line 2, must begin with its number"),
        ("story,question\na,b\n", "no column answer"),
        ("story,question,answer,choices\na,b,c,d|e\n", "row 2: The answer 'c' must be one of"),
        ("story,question,answer,counterfactual\na,b,c,d\n", "row 2: Patching needs"),
        (SAMPLE.read_text("utf-8").replace("-> oven", "-> stove"), "row 3: Span 'place'"),
        ("Ida bakes.;Hot?;Yes.;No.\nIda eats.;Hot?;Yes.\n", "row 2, is not BigToM's"),
    ],
)
def test_a_bad_set_names_its_row(tmp_path, text, message):
    with pytest.raises(TomutilsError, match=message):
        read(tmp_path, text)


def test_the_likeliest_choice_is_the_answer(model):
    stories = read_stories(SAMPLE)
    best = [engine.score(model, [s.text], s.choices)[0].best for s in stories]
    asked = ask_stories(model, stories)
    assert asked.said.tolist() == best and (asked.chance == 0.5).all()
    assert asked.correct.tolist() == [s.answer == own for s, own in zip(stories, best, strict=True)]


@pytest.mark.parametrize(
    ("reply", "right"),
    [("In the Red_Tin.", True), ("red tint", False), ("red tin or box", False), ("", False)],
)
def test_a_written_reply_must_name_the_answer_alone(model, tmp_path, monkeypatch, reply, right):
    monkeypatch.setattr(engine, "generate", lambda model, texts, **how: [reply] * len(texts))
    assert ask_stories(model, read(tmp_path, TOMI)).correct[0] == right


def test_a_study_saves_both_exhibits_without_tuning(checkpoint, tmp_path):
    out, names = tmp_path / "out", {"model": str(checkpoint), "stories_file": str(SAMPLE)}
    study = Study(Settings(out_dir=out, **names))
    free_text.save_accuracy(study)
    free_text.save_map(study)
    table = pd.read_csv(out / "lookback/own_accuracy.csv")
    assert table[["type", "n"]].values.tolist() == [
        ["all", 3],
        ["false belief", 2],
        ["true belief", 1],
    ]
    assert table.constant.tolist() == [1 / 3, 0.5, 1]
    assert "Patching your stories" in redraw("lookback.own_map", out).get_suptitle()
    assert "tuned" not in vars(study)
