import pytest
import toys

from tomutils import TomutilsError
from tomutils.engine import encode, encode_chat, score, strip_thinking
from tomutils.engine.prompts import chat_text, with_answer
from tomutils.models.backends import LocalBackend, Request

TURNS = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}[assistant]\n"
REFUSES = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TURNS
DROPS = TURNS.replace("in messages", "in messages if m.role != 'system'")
PARTS = TURNS.replace("{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %} ")


def with_tokenizer(**settings):
    return toys.model("llama", toys.tokenizer(**settings))


@pytest.mark.parametrize(
    ("bos", "template", "expected"),
    [(True, None, 1), (False, None, 0), (True, TURNS, 0), (False, TURNS, 0)]
    + [(bos, "{{ bos_token }}" + TURNS, 1) for bos in (True, False)],
)
def test_there_is_one_bos_where_the_model_expects_it(bos, template, expected):
    prompt = encode_chat(with_tokenizer(bos=bos, template=template), "Hello")
    assert prompt.ids.count(0) == prompt.ids[:1].count(0) == expected
    assert "".join(prompt.pieces) == prompt.text


@pytest.mark.parametrize("template", [TURNS, "{{ bos_token }}" + TURNS])
def test_a_chat_has_the_ids_of_apply_chat_template_on_every_route(template):
    model = with_tokenizer(bos=True, template=template)
    chat = [{"role": "user", "content": "Why?"}]
    ids = tuple(model.tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids)
    prompt = encode_chat(model, "Why?")
    assert prompt.ids == with_answer(model, prompt, "tea")[0][: len(ids)] == ids
    (reply,) = LocalBackend(model).ask([Request(0, "Why?", " So it is", ("tea",), in_chat=True)])
    prompt = encode_chat(model, "Why?", reply_start=" So it is")
    assert reply.logp == pytest.approx(score(model, [prompt], ["tea"])[0].logp, abs=1e-4)


def test_a_template_that_wants_typed_parts_gets_them_in_every_turn():
    text, _ = chat_text(with_tokenizer(template=PARTS), "a", "S", earlier=[("Q", "R")])
    assert text == "[system] S \n[user] Q \n[assistant] R \n[user] a \n[assistant]"


def test_a_template_that_drops_the_message_is_refused():
    with pytest.raises(TomutilsError, match="drops the user's message"):
        encode_chat(with_tokenizer(template="[user] [assistant]"), "user")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("小红把钥匙放进了盒子里", "盒子"),
        ("Annは箱を開けた", "Ann"),
        ("열쇠를 상자에 넣었다", "상자"),
    ],
)
def test_words_are_found_in_scripts_that_join_them(model, text, words):
    prompt = encode(model, text)
    assert model.tokenizer.decode([prompt.ids[at] for at in prompt.find(words)]) == words


@pytest.mark.parametrize(
    ("template", "form"),
    [
        (TURNS, "chat"),
        (PARTS, "chat"),
        (REFUSES, "chat, system message in the user turn"),
        (DROPS, "chat, system message in the user turn"),
        (None, "raw text"),
    ],
)
def test_the_instruction_arrives_and_the_format_is_recorded(template, form):
    model = with_tokenizer(template=template)
    prompt = encode_chat(model, "Why?", system="Be brief.", reply_start="Answer:")
    assert prompt.text.count("Be brief.") == 1
    assert prompt.text.endswith("Answer:")
    assert prompt.format == form


def test_thinking_is_turned_off_or_closed():
    optional = TURNS + "{% if enable_thinking is not false %}<think>{% endif %}"
    assert "<think>" not in encode_chat(with_tokenizer(template=optional), "Why?").text
    forced = encode_chat(with_tokenizer(template=TURNS + "<think>"), "Why?")
    assert forced.text.endswith("</think>\n\n")


@pytest.mark.parametrize(
    ("reply", "left"),
    [
        ("<think>gin?</think> tea", "tea"),
        ("gin?</think>tea", "tea"),
        ("<think>gin", ""),
        ("tea", "tea"),
    ],
)
def test_thinking_blocks_are_stripped(reply, left):
    assert strip_thinking(reply) == left


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
@pytest.mark.parametrize("bos", [True, False])
def test_spans_cover_whole_words(kind, bos):
    model = with_tokenizer(kind=kind, bos=bos)
    prompt = encode(model, "Anna and Ann give Bartholomew iced tea, not iced coffee.")

    def text(positions):
        return model.tokenizer.decode([prompt.ids[at] for at in positions]).strip()

    assert text(prompt.find("Ann")) == "Ann"
    assert prompt.find("Ann")[0] > prompt.find("and")[0]
    assert text(prompt.find("Bartholomew")) == "Bartholomew"
    assert len(prompt.find("Bartholomew")) > 1
    assert prompt.find("iced", -1)[0] == prompt.find("iced coffee")[0]
    with pytest.raises(TomutilsError, match="occurs 2 times"):
        prompt.find("iced")
    with pytest.raises(TomutilsError, match="occurs 0 times"):
        prompt.find("Bart")


def test_a_character_split_over_tokens_is_covered(model):
    prompt = encode(model, "Then Zoë left")
    assert model.tokenizer.decode([prompt.ids[at] for at in prompt.find("Zoë")]) == "Zoë"


@pytest.mark.parametrize(
    ("text", "whole"),
    [('country: "', 'country: "Peru'), ('is "Lima"', 'is "Lima" Peru'), ("is\n", "is\nPeru")],
)
def test_no_space_follows_an_opening_quotation_mark(model, text, whole):
    assert with_answer(model, encode(model, text), "Peru")[0] == encode(model, whole).ids


def test_an_empty_prompt_is_refused(model):
    with pytest.raises(TomutilsError, match="empty"):
        encode(model, " ")
