import csv
import io
import json
from itertools import islice
from types import SimpleNamespace

import openpyxl
import pandas as pd
import pytest

from tomutils import TomutilsError, bip
from tomutils.games import Game, read_games
from tomutils.lookback import Experiment, Story, Study, behaviour, read_stories, rev
from tomutils.lookback.subjects import Subject
from tomutils.lookback.user_stories import MOST_STORIES, OwnStories
from tomutils.rote.episodes import draw_episodes, read_episodes
from tomutils.storage import sheets, userfiles
from tomutils.storage.cells import to_csv
from tomutils.storage.files import DATA

EXAMPLES = DATA / "examples"
HEADER = "character_1,character_2,container_1,container_2,state_1,state_2"
GAME = "game,you,they,you_get,they_get\n"
STORY, THREE = "Al,Bo,jar,cup,tea,milk", f"{HEADER},character_3,container_3,state_3"
SWAPPED = ",".join(reversed(HEADER.split(",")))
RECORD = dict(zip(HEADER.split(","), STORY.split(","), strict=True))
AL_AND_BO = Story(("Al", "Bo"), ("jar", "cup"), ("tea", "milk"))
READERS = {"stories": read_stories, "games": read_games, "questions": bip.read_questions}


def written(rows, separator=",", **how):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **how).writerows(rows)
    return text.getvalue()


def as_r(line):
    return ",".join(cell if cell == "NA" else f'"{cell}"' for cell in line.split(","))


def as_records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def frame(rows):
    return pd.DataFrame(rows[1:], columns=rows[0])


def workbook(**tables):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for title, rows in tables.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


FORMS = {
    "workbook": lambda rows: workbook(about=[["Read me"]], data=[["A title"], [], *rows]),
    "two notes": lambda rows: written(
        [[*rows[0], "note", "note"], *([*row, "one", "other"] for row in rows[1:])]
    ),
    "joined": lambda rows: written(rows[:2]) + "\ufeff" + written([rows[0], *rows[2:]]),
    "fenced": lambda rows: f"```json\n{json.dumps(as_records(rows))}\n```\n",
    "wrapped": lambda rows: json.dumps({"version": 1, "rows": as_records(rows)}),
    "lists by column": lambda rows: json.dumps(frame(rows).to_dict("list")),
    **{
        f"pandas {orient}": lambda rows, orient=orient: frame(rows).to_json(orient=orient)
        for orient in ("columns", "index", "split", "table")
    },
    "semicolons": lambda rows: written(rows, ";").encode(),
    "tabs in UTF-16": lambda rows: written(rows, "\t").encode("utf-16"),
    "BOM and quotes": lambda rows: written(rows, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "old Mac lines": lambda rows: written(rows, lineterminator="\r").encode(),
    "typed header": lambda rows: written(
        [[f" {name.replace('_', ' ').title()} " for name in rows[0]], *rows[1:]]
    ).encode(),
    "titles and gaps": lambda rows: written(
        [['My "data", v2'], [], rows[0], [""] * 9, *rows[1:], []]
    ).encode(),
    "index and notes": lambda rows: written([["", *row, "note", ""] for row in rows]).encode(),
    "JSON Lines": lambda rows: "\n".join(map(json.dumps, as_records(rows))).encode(),
    "JSON list": lambda rows: json.dumps(as_records(rows), indent=2).encode(),
}


@pytest.fixture
def file(tmp_path):
    def write(contents):
        path = tmp_path / "mine.csv"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return path

    return write


def test_the_examples_read_as_they_look():
    last = Story(("Renée", "Joe"), ("can", "barrel"), ("soda", "beer"), "one-way")
    assert read_stories(EXAMPLES / "stories.csv")[-1] == last
    payoffs = [[(6, 6), (1, 8)], [(8, 1), (2.5, 2.5)]]
    assert read_games(EXAMPLES / "games.csv") == [Game("teamwork", ["Help", "Shirk"], payoffs)]
    items = bip.read_questions(EXAMPLES / "questions.csv")
    assert [(item.type, item.answer) for item in items] == [("goal", "b"), ("belief", "a")]
    assert [bip.answer(item.question.text).choice for item in items] == ["b", "a"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", READERS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(kind, form, file):
    clean = EXAMPLES / f"{kind}.csv"
    rows = list(csv.reader(clean.read_text(encoding="utf-8").splitlines()))
    assert READERS[kind](file(FORMS[form](rows))) == READERS[kind](clean)


def test_answers_that_contradict_who_saw_what_are_reported_by_row(file):
    rows = ["plain,,,unknown", "one way,,,Milk", "blind,,,milk", "one-way,Bo,jar,tea", ",2,2,milk"]
    text = f"{HEADER},visibility,asked_character,asked_container,answer\n"
    with pytest.raises(TomutilsError) as caught:
        read_stories(file(text + "".join(f"Al,Bo,jar,cup,tea,milk,{row}\n" for row in rows)))
    first, second = str(caught.value).splitlines()
    assert "row 4" in first and "about the cup, Al did not see it filled" in first
    assert "row 5" in second and "the answer is 'unknown'" in second


@pytest.mark.parametrize(
    ("kind", "contents", "message"),
    [
        ("stories", "", "no column character_1"),
        ("stories", HEADER, "no rows"),
        ("stories", HEADER.replace("state_2", "drink"), "no column state_2\\."),
        ("stories", f"{HEADER}\nAl,Bo,jar,cup,tea", "row 2: state_2 must have a value"),
        ("stories", f"{HEADER}\n\nAl,Bo,jar,cup,tea, iced,milk", "row 3 has 7 cells"),
        ("stories", f'{HEADER}\n"Al,Bo,jar,cup,tea,milk\n', "row 2: .*quotation marks"),
        ("stories", f"{HEADER}\nAl,Al,jar,cup,tea,milk", "row 2: .*different characters"),
        ("stories", f"{HEADER}\nAl,Bo,jar,cup,tea,Unknown", "row 2: A state cannot"),
        ("stories", f"{HEADER},character_3\nAl,Bo,jar,cup,tea,milk,Cy", "container_3 must"),
        ("stories", f"{HEADER},visibility\nAl,Bo,jar,cup,tea,milk,blnd", "mean 'blind'"),
        ("stories", f"{HEADER},State 1\nAl,Bo,jar,cup,tea,milk,gin", "two different values"),
        ("stories", b"PK\3\4rest", "workbook"),
        ("stories", b"\xd0\xcf\x11\xe0old", "Save it as .xlsx or CSV"),
        ("stories", f"{HEADER},visiblity\n{STORY},blind", "'visiblity' is not known.*'visibility'"),
        ("stories", f"{HEADER},anwser\n{STORY},tea", "'anwser' is not known.*'answer'"),
        ("stories", f"{HEADER},charcter_3\n{STORY},Cy", "'charcter_3' .*'character_3'"),
        ("stories", HEADER.replace("state_2", "stat_2"), "Is 'stat_2' misspelt"),
        ("stories", f"{HEADER},state_0\n{STORY},gin", "numbered from 1"),
        ("stories", f"{HEADER}\n{STORY}\n{SWAPPED}\n{STORY}", "row 3 is a second header"),
        ("stories", f"{HEADER}\n{STORY}\n{HEADER},visibility", "row 3 is a second header"),
        ("stories", f"{THREE}\n{STORY},Cy,pot,NA", "row 2: state_3 must have a value, not NA"),
        ("stories", f"{HEADER}\nAl,Bo,jar,cup,tea,#REF!", "row 2: state_2 is #REF!"),
        ("stories", as_r(HEADER) + '\n"Al","Bo","jar","cup","tea",NA', "state_2 must have a value"),
        ("stories", json.dumps(RECORD | {"state_2": float("nan")}), "state_2 must have a value"),
        ("stories", json.dumps(RECORD | {"visibility": ["blind", "plain"]}), "must be one value"),
        ("stories", json.dumps(RECORD)[:-1] + ', "state_2": "gin"}', "two different values"),
        ("stories", json.dumps([{"story": "a", "question": "b"}]), "has no column answer"),
        ("questions", "question,answer,episode_id\nWho?,a,1", "If it means 'episode'"),
        ("games", f"{GAME}g,A,A,1_0,1", "row 2: you_get must be a number"),
        ("games", f"{GAME}g,A,A,1 000,1", "row 2: you_get '1 000' has its digits in groups"),
        ("questions", "question,answer\nWho?,c", "row 2: answer must be a or b, not 'c'"),
        ("questions", "question,answer,tpye\nWho?,a,1", "'tpye' is not known"),
        ("games", '{"game": ["g"], "you": ["A", "B"]}', "do not have the same rows"),
        ("games", f"{GAME}g,A,A,1,1", "row 2 is the only row of game 'g'"),
        ("questions", "question,answer\nWho?,a", "row 2: A question has three parts"),
        ("games", f"{GAME}g,A,A,1,1\ng,B,B,1,1", r"no row for \(A, B\)"),
        ("games", f"{GAME}g,A,A,1,1\ng,a,A,2,2", "row 3 repeats"),
        ("games", f"{GAME}g,A,A,1,1\ng,A,B,1,1\ng,B,A,1,1\ng,B,C,1,1", r"for \(A, C\)"),
        ("games", f"{GAME}g,A,A,nan,1", "row 2: you_get must be a number"),
        ("games", f'{GAME}g,A,A,1,"1,200"', "row 2: they_get '1,200' may be a decimal"),
    ],
)
def test_a_bad_file_is_refused_with_its_row_and_cause(kind, contents, message, file):
    with pytest.raises(TomutilsError, match=message):
        READERS[kind](file(contents))


@pytest.mark.parametrize("mark", ["NA", "NaN", "nan", "<NA>", "#N/A", "NULL"])
@pytest.mark.parametrize("saved", [str, as_r])
def test_a_mark_for_no_value_is_empty_where_a_cell_is_optional(mark, saved, file):
    lines = [f"{THREE},visibility,answer,asked_character", STORY + f",{mark}" * 6]
    assert read_stories(file("\n".join(map(saved, lines)))) == [AL_AND_BO]


def test_names_that_look_like_no_value_stay_text(file):
    rows = "NA,Nan,jar,cup,None,nan,,,,NA,1,None\nAl,Bo,jar,cup,tea,milk,NA,pot,gin,NA,3,gin"
    first, second = read_stories(file(f"{THREE},asked_character,asked_container,answer\n{rows}"))
    assert (first.characters, first.states) == (("NA", "Nan"), ("None", "nan"))
    assert second.characters == ("Al", "Bo", "NA")


def test_questions_without_a_type_or_episode_share_neither(file):
    table = pd.read_csv(EXAMPLES / "questions.csv").assign(type=["NA", "n"], episode="NA")
    items = bip.read_questions(file(table.to_csv()))
    assert [(item.type, item.episode) for item in items] == [("goal", 1), ("n (yours)", 2)]


@pytest.mark.parametrize("column", ["visibility_type", "Story Visibility", "visibilityID"])
def test_a_column_that_may_be_one_of_ours_is_refused_unless_ours_is_there(column, file):
    with pytest.raises(TomutilsError, match=f"{column!r} is not known. If it means 'visibility'"):
        read_stories(file(f"{HEADER},{column}\n{STORY},one-way"))
    assert read_stories(file(f"{HEADER},{column},visibility\n{STORY},x")) == [AL_AND_BO]


@pytest.mark.parametrize(("encoding", "name"), [("shift_jis", "太郎"), ("cp1252", "Renée")])
def test_a_file_that_is_not_unicode_is_refused_with_how_to_save_it(encoding, name, file):
    with pytest.raises(TomutilsError, match=r"not UTF-8 text.*'CSV UTF-8'"):
        read_stories(file(f"{HEADER}\n{name},Bo,jar,cup,tea,milk".encode(encoding)))


@pytest.mark.parametrize("title", ["1 October pilot", "1 October\tpilot\n2 November", "story"])
def test_a_title_may_say_anything(title, file):
    assert read_stories(file(f"{title}\n{HEADER}\n{STORY}")) == [AL_AND_BO]


def test_a_columns_name_may_have_two_lines(file):
    header = HEADER.replace("state_2", '"state\n2"')
    with pytest.raises(TomutilsError, match="row 3: state_2 must have a value"):
        read_stories(file(f"{header}\n{STORY}\nAl,Bo,jar,cup,tea"))


@pytest.mark.parametrize("header", [HEADER, "story,question,answer"])
def test_stories_on_two_sheets_are_refused_for_that(header, file):
    rows = [header.split(","), STORY.split(",")[: header.count(",") + 1]]
    with pytest.raises(TomutilsError, match="sheets 'old' and 'new'"):
        read_stories(file(workbook(old=rows, new=rows)))
    with pytest.raises(TomutilsError, match="One header, on one sheet, must name"):
        read_stories(file(workbook(left=[row[:2] for row in rows], right=[r[2:] for r in rows])))


@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"],
)
def test_a_short_file_keeps_its_accents(encoding, file):
    for names in [("Renée", "€5"), ("ÉÈ", "Åsa"), ("O’Neil", "Šimon"), ("Zoë", "Bo")]:
        text = f"{HEADER}\n{','.join(names)},jar,cup,tea,milk"
        assert read_stories(file(text.encode(encoding)))[0].characters == names


def test_a_workbook_keeps_its_numbers_and_its_row_numbers(file, monkeypatch):
    rows = [GAME.strip().split(","), *(["g", a, b, 0.1, 1234567] for a in (1, 2) for b in (1, 2))]
    assert read_games(file(workbook(mine=rows))) == [
        Game("g", ["1", "2"], [[(0.1, 1234567)] * 2] * 2)
    ]
    with pytest.raises(TomutilsError, match="sheet 'mine', row 7: they_get must have a value"):
        read_games(file(workbook(mine=[*rows, [], ["h", 1, 1, 0]])))
    with pytest.raises(TomutilsError, match="sheets 'old' and 'new'"):
        read_games(file(workbook(old=rows, new=rows)))
    monkeypatch.setattr(sheets, "MOST_UNPACKED_BYTES", 100)
    with pytest.raises(TomutilsError, match="unpacks to over 100 bytes"):
        read_games(file(workbook(mine=rows)))


def test_a_table_of_payoffs_that_we_write_reads_back_exactly(file):
    actions, numbers = (
        ["+1", "-1", "'=x", "NA", "007", 'a, "b"'],
        [1234567, 0.1 + 0.2, -1e-7, 1.234],
    )
    payoffs = [[(numbers[(i + j) % 4], i / 3) for j in range(6)] for i in range(6)]
    game = Game("@home", actions, payoffs)
    rows = [
        (game.name, own, other, game.mine[i, j], game.theirs[i, j], 0.5)
        for i, own in enumerate(actions)
        for j, other in enumerate(actions)
    ]
    table = pd.DataFrame(rows, columns=[*GAME.strip().split(","), "optimum, tit_for_tat"])
    assert read_games(file(to_csv(table))) == [game]


def test_decimal_commas_and_minus_signs_are_read(file):
    cells = ["A;A;2,5;−1", "A;B;0;0", "B;A;0;0", "B;B;0,125;1"]
    (game,) = read_games(file(GAME.replace(",", ";") + "".join(f"g;{c}\n" for c in cells)))
    assert game.payoffs == (((2.5, -1), (0, 0)), ((0, 0), (0.125, 1)))


def test_size_limits_are_stated(file, monkeypatch):
    row = "\nAl,Bo,jar,cup,tea,milk"
    assert len(read_stories(file(HEADER + row * MOST_STORIES))) == MOST_STORIES
    with pytest.raises(TomutilsError, match="more than 10,000 rows"):
        read_stories(file(HEADER + row * (MOST_STORIES + 1)))
    monkeypatch.setattr(userfiles, "MOST_BYTES", 10)
    with pytest.raises(TomutilsError, match="over 10 bytes"):
        read_stories(file(HEADER + row))


def test_own_stories_are_tested_once_each_and_never_trained_on():
    stories = read_stories(EXAMPLES / "stories.csv")
    task, people = OwnStories(stories=tuple(stories * 2)), {s.characters for s in stories}
    tests = [(draw.story.characters, draw.i) for draw in task.draws(None, "test", 0)]
    assert sorted(tests) == sorted((names, i) for names in people for i in (0, 1))
    assert not people & {d.story.characters for d in islice(task.draws(None, "train", 0), 50)}


def test_a_study_asks_about_own_stories_and_their_text_stays_text(file, model, tmp_path):
    path = file(f"{HEADER}\n<b>Al</b>,Bo,jar,cup,=1+1,milk")
    loading = {"device": "cpu", "dtype": "auto", "use_cache": False}
    given = {"stories_file": path, "seed": 0, "n_pairs": 4, "model_pairs": 4, "layers": [1]}
    study, subject = Study(SimpleNamespace(**given, **loading)), Subject(model, "toy")
    trials = behaviour.ask_questions(subject, 60, 0, study.task)
    assert trials.answer.tolist() == ["=1+1", "unknown", "unknown", "milk"]
    assert b",'=1+1," in to_csv(trials)
    pointer = Experiment(
        original=lambda d: d.story.ask(d.i, d.i),
        counterfactual=rev,
        patch={"LAST": "answer_pointer"},
        task=study.task,
    )
    table = study.sweep_one(subject, pointer).table()
    assert (table.drawn[0], table.remarks[0]) == (2, "your stories")


def test_trajectories_keep_some_steps_to_score(tmp_path):
    steps = draw_episodes(1, 0)[0].steps
    for n in (6, 40):
        (tmp_path / f"{n}.jsonl").write_text("\n".join(map(json.dumps, steps[:n])))
    (tmp_path / "notes.txt").write_text("not a trajectory")
    long, short = read_episodes(tmp_path)
    assert (long.evidence, short.evidence, short.future) == (steps[:19], steps[:4], steps[4:6])
    (tmp_path / "6.jsonl").write_text(json.dumps(steps[0]))
    with pytest.raises(TomutilsError, match="at least 3 steps"):
        read_episodes(tmp_path / "6.jsonl")
