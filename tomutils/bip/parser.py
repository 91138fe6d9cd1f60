"""Read a question in the style of MMToM-QA, from its text alone."""

import re
import unicodedata

from tomutils.bip.scene import read_scene
from tomutils.bip.story import container_named, read_story, tokens_of
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Apartment, Hypothesis, Option, Question
from tomutils.household.words import scan, singular, unreadable

MOST_CHARACTERS = 20_000
HEADINGS = ("What's inside the apartment:", "Actions taken by NAME:", "Question:")
_PARTS = re.compile(
    r"What's inside the apartment: ?(.*?) ?Actions taken by ([^:]+): ?(.*?) ?Question: ?(.*)", re.I
)
_ASKING = re.compile(
    r"(?:If (?P<given>.+), )?which (?:one )?of the following(?: statements)? is more likely"
    r"(?: to be true)?\? ?\(a\) ?(?P<a>.+?)\.? ?\(b\) ?(?P<b>.+?)\.?"
    r"(?: ?Please respond with either a or b\.?)?",
    re.I,
)
_FURTHER = re.compile(r"(?<!\S)\(?[c-z]\)", re.I)
_ADVERBS = r"(?: (?:also|still|now|currently|really|actually|probably|likely))*"
_WANTS = re.compile(
    rf"(?P<who>.+?){_ADVERBS} (?:(?:has|have) been|is|are) trying to (?:get|find) (?P<item>.+)",
    re.I,
)
_THINKS = re.compile(
    rf"(?P<who>.+?){_ADVERBS}(?P<doubts> do(?:es)?(?:n't| not))? (?:think|believe)s? (?:that )?"
    r"(?:there(?: is|'s| are)(?P<no>n't| not| no)? (?P<some>.+?)"
    r"|(?P<item>.+?) (?:is|are)(?P<not>n't| not)?) in(?:side(?: of)?)? (?P<place>.+)",
    re.I,
)
_ANYONE = ("he", "she", "they", "the person", "this person", "the agent")
_NO_ITEMS = {
    "no",
    "not",
    "nothing",
    "none",
    "neither",
    "zero",
    "something",
    "anything",
    "it",
    "them",
}


def checked_text(text: str) -> str:
    """The text with its Unicode normalised. Anything too long, or not text, is an error."""
    if not isinstance(text, str):
        raise TomutilsError(f"A question is text, not {type(text).__name__}.")
    if len(text) > MOST_CHARACTERS:
        raise TomutilsError(f"A question has at most {MOST_CHARACTERS:,} characters; shorten it.")
    return unicodedata.normalize("NFKC", text).replace("’", "'").lstrip("\ufeff")


def parse(text: str) -> Question:
    """The question that `text` states. Every sentence is either read or named in the error."""
    parts = _PARTS.fullmatch(" ".join(checked_text(text).split()))
    if not parts:
        raise TomutilsError(
            f"A question has three parts, headed {', '.join(map(repr, HEADINGS))}, and nothing "
            f"before them. This one begins {text.strip()[:60]!r}."
        )
    scene, name, story, asking = parts.groups()
    apartment = read_scene(scene)
    start, visits = read_story(story, name := name.strip(), apartment)
    return Question(text, scene, apartment, start, visits, *_read_options(asking, name, apartment))


def _read_options(
    asking: str, name: str, apartment: Apartment
) -> tuple[tuple[Option, Option], Hypothesis | None]:
    """The two options, and the belief that the question's condition states, if any."""
    if extra_option := _FURTHER.search(asking):
        raise unreadable(
            asking, f"it has an option {extra_option[0]}, and only (a) and (b) can be weighed"
        )
    parts = _ASKING.fullmatch(asking)
    if not parts:
        raise unreadable(asking, "it must ask which of two statements, (a) and (b), is more likely")
    a, b = (_statement(parts[letter], name, apartment) for letter in "ab")
    if not a.is_rival_of(b):
        raise unreadable(asking, "the options must be two goals, or a belief and its opposite")

    if not parts["given"]:
        return (a, b), None
    if not (_WANTS.fullmatch(parts["given"]) or _THINKS.fullmatch(parts["given"])):
        raise unreadable(asking, "its condition states neither a goal nor a belief")
    condition = _statement(parts["given"], name, apartment)
    if not a.place and not condition.inside:
        return (a, b), Hypothesis(condition.goal, condition.place)
    if a.place and condition == Option(a.goal):
        return (a, b), None
    raise unreadable(
        asking,
        "its condition does not fit its options. Before two goals it may say where a thing is "
        "thought not to be, and before two beliefs that their item is the goal",
    )


def _statement(sentence: str, name: str, apartment: Apartment) -> Option:
    """The goal or belief that `sentence` ascribes to the person called `name`."""
    if not (match := _WANTS.fullmatch(sentence) or _THINKS.fullmatch(sentence)):
        raise unreadable(sentence, "it states neither a goal nor a belief")
    if match["who"].casefold() not in (name.casefold(), *name.casefold().split(), *_ANYONE):
        raise unreadable(sentence, f"it is about {match['who']!r}, but the actions are {name}'s")
    if match.re is _WANTS:
        return Option(_item(match["item"], sentence))
    denials = [word for word in match.group("doubts", "no", "not") if word]
    if len(denials) > 1:
        raise unreadable(sentence, "it has two negations")
    item = _item(match["some"] or match["item"], sentence)
    return Option(item, _container(match["place"], apartment, sentence), inside=not denials)


def _item(phrase: str, sentence: str) -> str:
    tokens = list(scan(re.sub(r"^any ", "", phrase), "scene"))
    tokens = [token for token in tokens if token.kind not in ("count", "filler")]
    kinds = [token.kind for token in tokens]
    vague = _NO_ITEMS.intersection(token.value for token in tokens)
    if vague or kinds not in (["item"], ["unknown"], ["unknown", "unknown"]):
        raise unreadable(sentence, f"{phrase!r} is not one item")
    return tokens[0].value if kinds == ["item"] else singular(" ".join(t.value for t in tokens))


def _container(phrase: str, apartment: Apartment, sentence: str) -> str:
    try:
        first, *rest = tokens_of(phrase, "\0", apartment)
    except (TomutilsError, ValueError):
        raise unreadable(sentence, f"{phrase!r} is not a container") from None
    if first.kind != "container" or [token.kind for token in rest] not in ([], ["room"]):
        raise unreadable(sentence, f"{phrase!r} is not one container")
    return container_named(first.value, rest[0].value if rest else "", apartment, sentence)
