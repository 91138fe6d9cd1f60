import json
import re

import numpy as np
import pandas as pd
import pytest
import toys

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


IDA = "Ida left.", "Where will Ida look?"


def table(tmp_path, columns, form="csv"):
    frame = pd.DataFrame([{"story": IDA[0], "question": IDA[1]} | columns])
    return read(tmp_path, frame.to_csv() if form == "csv" else frame.to_json(orient="records"))


def test_a_set_without_a_header_keeps_every_wrong_answer(tmp_path):
    assert read(tmp_path, ";".join([*IDA, "jar", "sack", "nowhere", ""])) == [
        TextStory(*IDA, "jar", ("jar", "sack", "nowhere"))
    ]


def test_observers_after_a_tab_are_no_answer(tmp_path):
    text = "1 Ida left.\t1 2\n2 Bo came.\t2\n3 How many came?\t1\n4 Who left?\tIda\t1\n"
    assert read(tmp_path, text) == [
        TextStory("Ida left. Bo came.", "How many came?", "1"),
        TextStory("Ida left. Bo came.", "Who left?", "Ida"),
    ]


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    "columns",
    [
        {"OPTION-A": "jar", "OPTION-B": "sack", "OPTION-C": None, "answer": "B"},
        {"OPTION-B": "B. sack", "OPTION-A": "A. jar", "answer": "B"},
        {"choice 1": "jar", "choice 2": "sack", "answer": "sack"},
        {"choices": "jar | sack", "answer": "B"},
        {"choices": "(a) jar\n(b) sack", "answer": "(b)"},
        {"choices": "A. jar, B. sack", "answer": "B. sack"},
        {"choices": ["jar", "sack"], "answer": "B"},
        {"choices": ["A. jar", "B. sack"], "answer": "B"},
        {"choices": ["A. jar", "B. sack"], "answer": ["sack"]},
        {"choices": '["jar", "sack"]', "answer": "sack"},
        {"choices": np.array(["jar", "sack"]), "answer": "sack"},
        {"options": ["jar", "sack"], "answer": "b", "story": [IDA[0]]},
    ],
)
def test_choices_read_alike_however_they_are_written(tmp_path, columns, form):
    assert table(tmp_path, columns, form) == [TextStory(*IDA, "sack", ("jar", "sack"))]


def test_tombenchs_layout(tmp_path):
    row = {"故事": "艾达走了。", "选项A": "罐子", "STORY": IDA[0], "QUESTION": IDA[1]}
    row |= {"OPTION-A": "Jar", "OPTION-B": "Sack", "OPTION-C": np.nan, "答案\nANSWER": "A"}
    assert read(tmp_path, json.dumps(row)) == [TextStory(*IDA, "Jar", ("Jar", "Sack"))]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_tables_text_is_read_as_typed(tmp_path, form):
    columns = {"story": "Let $x_i$ be in my_list.", "choices": ["a|b", "c"], "answer": "c"}
    (story,) = table(tmp_path, columns, form)
    assert (story.story, story.choices) == ("Let $x_i$ be in my_list.", ("a|b", "c"))
    (story,) = table(
        tmp_path, {"story": "1 Ida came.\n2 Bo came.\n40 left.", "answer": "jar"}, form
    )
    assert story.story == "Ida came. Bo came. 40 left."
    (story,) = table(tmp_path, {"answer": "jar", "wrong_answer": ["sack", "pot"]}, form)
    assert story.choices == ("jar", "sack", "pot")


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
        ("Text,Prompt,Option A,Option B,Correct\nIda left.,Where?,jar,sack,B", "no column story"),
        ("Ida left.;Where?;jar;sack;B", "row 1: 'B' may be a choice, or say which is right"),
        ("Ida left.;Where?;jar;sack;sack", "row 1: 'sack' may be a choice"),
        ("1 Ada came.\n2 Who?\tAda\n2 Bo came.\n3 Who?\tBo", "line 3, must begin with its number"),
        ("story,question,A,B,answer\ns,q,jar,sack,A", "row 2: the answer 'A' is a letter"),
        ("story,question,option_a,option_b,answer\ns,q,B,A,A", "one choice's text, and the letter"),
        ("story,question,answer,wrong_answer_1\ns,q,jar,sack", "If it means 'wrong_answer'"),
        ("story,question,answer,span_x,Span X\ns,q,jar,a,b", "two different values for 'x'"),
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


def replying(monkeypatch, *replies):
    """A model that writes these, a letter at a time, until `generate` would stop it."""

    def generate(model, prompts, until, **how):
        starts = [[text[:n] for n in range(len(text) + 1)] for text in replies[: len(prompts)]]
        return [
            next((start for start in own if re.search(until, start)), own[-1]) for own in starts
        ]

    monkeypatch.setattr(engine, "generate", generate)


@pytest.mark.parametrize(
    ("answer", "reply", "said", "right"),
    [
        ("Mrs. Roe", " Mrs. Roe. Bo left.", "Mrs. Roe.", True),
        ("2.5 kg", " 2.5 kg\nStory: Bo", "2.5 kg", True),
        ("U.S. Army", " the U.S. Army. Bo left.", "the U.S. Army.", True),
        ("jar", " Dr. Bo put it in the jar. Then", "Dr. Bo put it in the jar.", True),
        ("jar", " It is in:\n\nthe jar", "It is in:\n\nthe jar", True),
        ("jar", " In the sack. It was in the jar.", "In the sack.", False),
        ("jar", " the red jar", "the red jar", False),  # that is the other story's answer
        ("5 kg", " 2.5 kg", "2.5 kg", False),
        ("2", " -2", "-2", False),
        ("2787", " 2,787.", "2,787.", True),
        ("A", " in a sack", "in a sack", False),
        ("A", " (a) the jar", "(a) the jar", True),
        ("盒子", "在盒子里。小红走了", "在盒子里。", True),
    ],
)
def test_a_reply_is_marked_on_its_whole_first_sentence(
    model, monkeypatch, answer, reply, said, right
):
    replying(monkeypatch, reply, "")
    first = ask_stories(model, [TextStory(*IDA, answer), TextStory(*IDA, "red jar")]).iloc[0]
    assert (first.said, first.correct) == (said, right)


def test_a_chat_model_is_asked_in_its_template():
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[model]"
    chat = toys.model("llama", toys.tokenizer(template=template))
    stories = [TextStory(*IDA, "jar"), TextStory(*IDA, "jar", ("jar", "sack"))]
    asked = ask_stories(chat, stories)
    text = "[user]Story: Ida left.\nQuestion: Where will Ida look?[model]Answer:"
    assert asked.text.tolist() == [text, text] and set(asked.format) == {"chat"}
    assert asked.said[1] == engine.score(chat, [text], ["jar", "sack"])[0].best


def saved_accuracy(checkpoint, tmp_path, types):
    rows = "".join(f"Ida left {n} times.,Where?,jar,{kind}\n" for n, kind in enumerate(types))
    (path := tmp_path / "set.csv").write_text(f"story,question,answer,type\n{rows}")
    free_text.save_accuracy(
        Study(Settings(out_dir=tmp_path, model=str(checkpoint), stories_file=str(path)))
    )
    return pd.read_csv(tmp_path / "lookback/own_accuracy.csv")


def test_empty_replies_are_counted_apart(checkpoint, tmp_path, monkeypatch):
    replying(monkeypatch, " jar", " sack", "", " \n")
    table = saved_accuracy(checkpoint, tmp_path, "xxxy")
    assert table[["n", "n_empty"]].values.tolist() == [[2, 2], [2, 1], [0, 1]]
    assert table.accuracy[0] == 0.5 and np.isnan(table.accuracy[2])
    assert "2 of 4 replies were empty" in pd.read_csv(tmp_path / "scorecard.csv").our_value[0]


def test_only_empty_replies_give_no_accuracy(checkpoint, tmp_path, monkeypatch):
    replying(monkeypatch, "")
    assert saved_accuracy(checkpoint, tmp_path, "x").accuracy.isna().all()
    assert pd.read_csv(tmp_path / "scorecard.csv").our_value[0].startswith("no accuracy")


def test_a_story_of_the_type_all_is_counted_once(checkpoint, tmp_path, monkeypatch):
    replying(monkeypatch, " jar", " sack")
    table = saved_accuracy(checkpoint, tmp_path, ["all", "some"])
    assert table[["type", "n", "accuracy"]].values.tolist() == [
        ["all", 2, 0.5],
        ["all (yours)", 1, 1],
        ["some", 1, 0],
    ]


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
