import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
import servers
from servers import completion

from benchmarks.llama_cpp import write_gguf
from tomutils import TomutilsError, cli, engine, games, rote
from tomutils.games.language import Player
from tomutils.games.rollout import matches
from tomutils.models import endpoint, failures
from tomutils.models.backends import LocalBackend, Reply, Request
from tomutils.models.endpoint import Endpoint
from tomutils.models.failures import NEUTRAL
from tomutils.report import Finding
from tomutils.settings.papers import settings_of
from tomutils.storage import cache
from tomutils.storage.files import cache_dir

SMALL, SECRET = "HuggingFaceTB/SmolLM2-135M-Instruct", "sk-very-secret"
ASKED, SCORED = Request(0, "Choose."), Request(0, "Choose.", "I chose", ("J", "F"))
CAPITAL = Request(0, "What is the capital of France?")


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(failures.KEY, SECRET)
    monkeypatch.delenv(failures.ITS_ADDRESS, raising=False)


def in_turn(*responses):
    remaining = list(responses)
    return lambda body: remaining.pop(0)


def test_rate_limits_server_errors_and_empty_replies_are_tried_again(monkeypatch):
    script = in_turn((429, "slow down"), (503, "busy"), (200, None), (200, " "), (200, "F"))
    with servers.faulty(script) as (url, seen):
        monkeypatch.setenv(failures.ITS_ADDRESS, url)
        assert Endpoint(url, "m").ask([ASKED]) == [Reply("F")]
        assert Endpoint(url, "m").ask([ASKED]) == [Reply("F")]
    assert len(seen) == 5
    assert seen[0]["authorization"] == f"Bearer {SECRET}"
    assert not any(SECRET.encode() in f.read_bytes() for f in cache_dir().rglob("*") if f.is_file())


def test_a_reply_that_stays_empty_is_an_unreadable_move_and_is_not_cached():
    with servers.faulty(lambda body: (200, "")) as (url, seen):
        for runs in (1, 2):
            played = Player(Endpoint(url, "m"), "Oracle").play(matches(["ipd"], "cycle", 1), 1)
            assert (played.unread.tolist(), len(seen)) == (["(empty)"], runs * endpoint.EMPTY_TRIES)


@pytest.mark.parametrize(("said", "text"), [("<think>J or F</think> F", "F"), ("<think>J is", "")])
def test_thinking_blocks_are_removed_and_given_room(said, text):
    with servers.faulty(lambda body: (200, said)) as (url, seen):
        assert Endpoint(url, "m", thinking_tokens=100).ask([SCORED]) == [Reply(text)]
    assert seen[0]["max_tokens"] == 108


def test_settings_that_a_server_refuses_are_dropped_for_good():
    def respond(body):
        refused = [name for name in ("logprobs", "temperature", "max_tokens") if name in body]
        return (400, f"Unsupported parameter: '{refused[0]}'") if refused else (200, "J")

    with servers.faulty(respond, greets=True) as (url, seen):
        speaker = Endpoint(url, "m", use_cache=False)
        assert speaker.ask([SCORED]) == speaker.ask([SCORED]) == [Reply("J")]
    assert len(seen) == 6  # three refusals, the greeting and two replies
    assert speaker.refused == ["logprobs", "max_tokens", "temperature"]
    assert seen[-1]["max_completion_tokens"] == 8


@pytest.mark.parametrize(
    ("status", "said", "message"),
    [
        (401, f"Wrong key {SECRET}", "OPENAI_API_KEY"),
        (404, f"No such model for {SECRET}", "model 'm'.*No such model"),
        (429, "slow down", "limits the rate"),
        (429, "insufficient_quota", "quota or credit is used up.*insufficient_quota"),
        (403, "model_not_found", "failed for model 'm'.*model_not_found"),
        (500, "context deadline exceeded", "failed for model 'm' after 5 retries.*deadline"),
        (500, "Context size has been exceeded.", "no room for one request.*context length"),
        (400, "maximum context length is 512; reduce max_tokens", "too long.*512.*window"),
    ],
)
def test_lasting_faults_are_explained_without_the_key(status, said, message, monkeypatch):
    with (
        servers.faulty(lambda body: (status, said)) as (url, _),
        pytest.raises(TomutilsError, match=message) as error,
    ):
        monkeypatch.setenv(failures.ITS_ADDRESS, url)
        Endpoint(url, "m").ask([ASKED])
    assert SECRET not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((429, "slow down", {"Retry-After": "300"}), r"wait of 300 seconds.*slow down"),
        ((503, "later", {"Retry-After": "Fri, 31 Dec 2100 00:00:00 GMT"}), r"wait of \d+ seconds"),
        ((429, "insufficient_quota"), "used up"),
    ],
)
def test_a_fault_that_will_not_pass_soon_is_not_waited_for(response, message):
    with (
        servers.faulty(lambda body: response) as (url, seen),
        pytest.raises(TomutilsError, match=message) as error,
    ):
        Endpoint(url, "m").ask([ASKED])
    assert len(seen) == 1 and "retries" not in str(error.value)


@pytest.mark.parametrize(
    ("body", "quoted"),
    [
        ({"error": {"message": f"overloaded {SECRET}"}}, r"overloaded \[key\]"),
        (completion("J") | {"error": "overloaded"}, "overloaded"),
        (completion("J", "error"), "finish_reason"),
        ({"choices": []}, "choices"),
        ({"choices": [None]}, "null"),
        ({"choices": [{"text": "J"}]}, "text"),
        (completion(7), "7"),
        ([], r"\[\]"),
        (b"", "an empty body"),
        (b"\xff\xfe", "HTTP 200"),
        (b'{"choices": [{"mess', "mess"),
        (b"<html>Sign in</html>", "Sign in.*/v1"),
    ],
)
def test_an_odd_body_is_tried_again_and_then_quoted(body, quoted, monkeypatch):
    script = in_turn(*[(200, body)] * (endpoint.RETRIES + 2), (200, "F"))
    with servers.faulty(script) as (url, _):
        monkeypatch.setenv(failures.ITS_ADDRESS, url)
        with pytest.raises(TomutilsError, match=f"no chat completion.*{quoted}"):
            Endpoint(url, "m").ask([ASKED])
        assert Endpoint(url, "m").ask([ASKED]) == [Reply("F")]


BOTH, ONLY_J = {"F": math.log(0.6), " J": math.log(0.2)}, {"J": -0.01}
PARTS = [{"type": "thinking", "thinking": [{"text": "J"}]}, {"type": "text", "text": "F"}]


@pytest.mark.parametrize(
    ("body", "chances"),
    [
        (completion("F", tokens=[BOTH]), [0.25, 0.75]),
        (completion("**F**", tokens=[{"**": 0, "J": -12}, BOTH]), [0.25, 0.75]),
        (completion("**F**", tokens=[{"**": 0, "J": -12}]), [0, 1]),
        (completion("I choose F", tokens=[{"I": -1, "J": -1, "F": -3}]), [0, 1]),
        (completion("J loses, so F", tokens=[ONLY_J]), [0, 1]),
        (completion("F", tokens=[{"F": -0.1, "J": None}]), [0, 1]),
        (completion("F", tokens=[BOTH], reasoning_content="F or J?"), [0, 1]),
        (completion("F or J?</think>F", tokens=[BOTH]), [0, 1]),
        (completion("analysisAnswer: J?assistantfinalF"), [0, 1]),
        (completion(PARTS), [0, 1]),
        (completion("J or F", tokens=[ONLY_J]), None),
        (completion("If I were to pick J, I would lose, so instead I should", "length"), None),
        (completion("Hmm. I pick J. Then", "length"), None),
        (completion(None, "length", reasoning="Answer: J"), None),
    ],
)
def test_a_reply_is_read_as_meant_and_cached_only_if_readable(body, chances):
    with servers.faulty(lambda _: (200, body)) as (url, seen):
        for _ in range(2):
            found = Endpoint(url, "m").ask([SCORED])[0].chances(SCORED.options)
            assert found is None if chances is None else found == pytest.approx(chances)
    assert len(seen) == (2 if chances is None else 1)


def test_a_token_that_begins_two_options_gives_no_probabilities():
    options, top = ("Go", "Go left", "Stay"), {"Stay": math.log(0.3), "Go": math.log(0.7)}
    with servers.faulty(lambda _: (200, completion("Stay", tokens=[top]))) as (url, _):
        assert Endpoint(url, "m").ask([Request(0, "?", "", options)]) == [Reply("Stay")]


def test_a_thought_that_the_template_opened_and_the_limit_ended_is_no_reply():
    with servers.faulty(lambda _: (200, completion("J. That is their", "length"))) as (url, _):
        assert Endpoint(url, "m", thinking_tokens=9).ask([SCORED]) == [Reply()]


def test_a_released_cache_entry_is_not_served_as_it_does_not_say_who_answered():
    text = "Choose.\nI chose ...\n\nReply with the next word alone, one of: J, F."
    settings = {"max_tokens": 8, "temperature": 0.0, "seed": 0, "logprobs": True}
    with servers.faulty(lambda _: (200, "F")) as (url, _):
        cache.write({cache.key_of("endpoint", url, "m", text, settings): {"text": "J", "logp": {}}})
        assert Endpoint(url, "m").ask([SCORED]) == [Reply("F")]


def as_loaded(loaded):
    """A server that runs the model `loaded[0]`, whatever is asked for. A says J, and B says F."""
    moves = {"A": "J", "B": "F"}
    return lambda body: (200, completion(moves[loaded[0]]) | {"model": loaded[0]})


def test_replies_are_cached_under_the_model_that_answered():
    with servers.faulty(as_loaded(loaded := ["A"]), greets=True) as (url, seen):
        first = Endpoint(url, "B")
        assert (first.ask([SCORED]), first.name) == ([Reply("J")], "A")
        loaded[0] = "B"
        assert Endpoint(url, "B").ask([SCORED]) == [Reply("F")]
        with pytest.raises(TomutilsError, match="now answers as 'B', and began as 'A'"):
            first.ask([ASKED])
        loaded[0], seen[:] = "A", []
        assert Endpoint(url, "B").ask([SCORED]) == [Reply("J")] and len(seen) == 1


def test_results_and_records_name_the_model_that_answered_and_what_it_refused(tmp_path):
    def respond(body):
        return (400, "no seed") if "seed" in body else as_loaded(["A"])(body)

    with servers.faulty(respond, greets=True) as (url, _):
        given = {"base_url": url, "model": "B", "other_models": "none", "out_dir": tmp_path}
        assert rote.Study(rote.Settings(**given)).naive == "Naive A"
        for _ in range(2):  # the second time from the cache
            study = games.Study(games.Settings(**given))
            played = study.play(study.backend("B"), matches(["ipd"], "cycle", 1), 2)
            study.report.save("table_toy", played, Finding("measured", "", 1, "toy"))
            record = json.loads((tmp_path / "games/table_toy.json").read_text())
            assert set(played.agent) == {"A"}
            assert record["models"] == {
                "A": {"name": "A", "endpoint": url, "asked_for": "B", "refused": ["seed"]}
            }


def test_neutral_sampling_settings_are_sent():
    with servers.faulty(lambda _: (200, "F")) as (url, seen):
        Endpoint(url, "m").ask([ASKED])
    neutral = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
    assert neutral.items() <= seen[0].items()


@pytest.mark.parametrize(
    ("unknown", "said", "refused"),
    [
        ("top_k", "Unknown parameter: 'top_k'", ["top_k"]),
        ("top_p", "temperature and top_p cannot both be specified", ["top_p"]),
        ("top_k", "Bad request", sorted(NEUTRAL)),
    ],
)
def test_a_refused_neutral_setting_costs_neither_the_run_nor_the_temperature(
    unknown, said, refused
):
    with servers.faulty(lambda body: (400, said) if unknown in body else (200, "F")) as (url, seen):
        speaker = Endpoint(url, "m")
        assert speaker.ask([ASKED]) == [Reply("F")]
    assert speaker.refused == refused and seen[-1]["temperature"] == 0


def test_replies_at_a_refused_temperature_are_not_served_once_it_is_heeded():
    def respond(body):
        return (400, "temperature") if "temperature" in body and said == "J" else (200, said)

    with servers.faulty(respond, greets=True) as (url, _):
        for said in "JF":
            assert Endpoint(url, "m").ask([ASKED]) == [Reply(said)]


@pytest.mark.parametrize(
    "said", ["Invalid 'max_output_tokens': below minimum value", "max_tokens must be at least 16"]
)
def test_a_server_that_refuses_a_short_limit_plays(said):
    def respond(body):
        return (400, said) if body["max_tokens"] < 16 else (200, "F")

    with servers.faulty(respond, greets=True) as (url, _):
        speaker = Endpoint(url, "m")
        assert not Player(speaker).play(matches(["rps"], "always_J", 1), 3).regret.any()
    assert speaker.refused == ["a limit under 16 tokens"]


@pytest.mark.parametrize(
    ("given_for", "base_url", "is_sent"),
    [
        ("", "https://api.openai.com/v1", True),
        ("", "http://api.openai.com/v1", False),
        ("", "https://api.openai.com.example/v1", False),
        ("https://Mine.example:443/v1/", "https://mine.example/v2", True),
        ("https://mine.example/v1", "https://api.openai.com/v1", False),
        ("http://localhost:8000/v1", "http://localhost:8001/v1", False),
    ],
)
def test_a_key_belongs_to_one_server(given_for, base_url, is_sent, monkeypatch):
    monkeypatch.setenv(failures.ITS_ADDRESS, given_for)
    assert failures.key_for(base_url) == (SECRET if is_sent else "")


def test_another_server_gets_nothing_of_an_openai_account(monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, SECRET)
    with (
        servers.faulty(lambda _: (401, "No key"), greets=True) as (url, seen),
        pytest.raises(TomutilsError, match=r"OPENAI_API_KEY.*OPENAI_BASE_URL"),
    ):
        Endpoint(url, "m").ask([ASKED])
    assert seen and SECRET not in repr(seen)


def counting_uncached(window):
    """A server that cuts prompts to `window` tokens, and counts those not in its last prompt."""
    last = []

    def respond(body):
        tokens = re.findall(r"\w+|\S", body["messages"][0]["content"])
        kept = tokens[-window:]
        shared, last[:] = len(os.path.commonprefix([kept[:-1], last])), kept  # noqa: RUF071
        new = len(kept) - shared // 64 * 64  # it caches whole blocks
        return 200, completion("F" if kept == tokens else "B", usage=new)

    return respond


def test_a_server_that_counts_only_uncached_tokens_plays():
    with servers.faulty(counting_uncached(10_000)) as (url, seen):
        played = Player(Endpoint(url, "m")).play(matches(["rps"], "always_J", 1), 30)
    recounts = [body for body in seen if body["max_tokens"] == 16]
    assert not played.regret.any() and 1 <= len(recounts) <= 10


def test_such_a_server_is_still_caught_cutting_a_prompt():
    with (
        servers.faulty(counting_uncached(600)) as (url, _),
        pytest.raises(TomutilsError, match="to 600 tokens"),
    ):
        Player(Endpoint(url, "m")).play(matches(["rps"], "always_J", 1), 100)


@pytest.mark.parametrize("strategy", ["LM", "QA", "CoT"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (completion(None), "empty.*thinking_tokens"),
        (completion("", "length", reasoning_content="Hmm"), "length.*thinking_tokens"),
        (completion("<think>J is", "length"), "thinking_tokens"),
        (completion("Okay, so I need to", "length"), "Okay, so.*thinking_tokens"),
        (completion(None, refusal="No games."), "refused: No games"),
        (completion("Hello!"), "Hello!"),
    ],
)
def test_an_endpoint_that_never_answers_stops_the_run_and_a_rerun_is_clean(strategy, body, cause):
    schedule, said = matches(["rps"], "always_J", 3), [body]
    with servers.faulty(lambda _: (200, said[0])) as (url, seen):
        with pytest.raises(TomutilsError, match=f"no readable answer.*{cause}"):
            Player(Endpoint(url, "m"), strategy).play(schedule, 100)
        assert len(seen) <= 40
        said[0] = "F"
        assert not Player(Endpoint(url, "m"), strategy).play(schedule, 3).regret.any()


def test_an_endpoint_that_has_answered_may_ramble_but_not_fall_silent():
    said = ["Hello!"]
    with servers.faulty(lambda body: (200, said.pop() if said[1:] else said[0])) as (url, _):
        said.append("F")
        player, schedule = Player(Endpoint(url, "m"), "Oracle"), matches(["rps"], "cycle", 1)
        assert player.play(schedule, 30).unreadable.sum() == 29
        said[0] = None
        with pytest.raises(TomutilsError, match="no readable answer"):
            player.play(schedule, 30)


@pytest.mark.parametrize("kept", [400, 200])
def test_a_prompt_that_the_server_cuts_stops_the_run_and_is_not_cached(kept):
    """Ollama keeps a full window of a prompt that is too long, or in some versions half."""
    window = [400]

    def respond(body):
        tokens = int(1.4 * len(body["messages"][0]["content"].split()))
        whole = tokens <= window[0]
        return 200, completion("F" if whole else "B", usage=tokens if whole else kept)

    schedule = matches(["rps"], "always_J", 1)
    with servers.faulty(respond) as (url, _):
        with pytest.raises(TomutilsError, match=f"to {kept} tokens.*OLLAMA_CONTEXT_LENGTH"):
            Player(Endpoint(url, "m")).play(schedule, 20)
        window[0] = 4000
        assert not Player(Endpoint(url, "m")).play(schedule, 20).regret.any()


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.slow
def test_ctrl_c_ends_the_program_while_the_server_is_still_writing():
    asked, released = threading.Event(), threading.Event()

    def respond(body):
        asked.set()
        released.wait()
        return 200, "F"

    program = (
        "import signal, sys; from tomutils.models import Endpoint, backends;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "Endpoint(sys.argv[1], 'm').ask([backends.Request(0, str(i)) for i in range(50)])"
    )
    with (
        servers.faulty(respond) as (url, seen),
        subprocess.Popen([sys.executable, "-c", program, url], stderr=subprocess.PIPE) as child,
    ):
        try:
            assert asked.wait(240)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=120)[1]
        finally:
            released.set()
    assert len(seen) <= endpoint.AT_ONCE


def test_requests_take_turns_once_they_overflow_a_context_that_they_share():
    together, arrivals, room = threading.Barrier(endpoint.AT_ONCE), count(), threading.Lock()

    def respond(body):
        if next(arrivals) < endpoint.AT_ONCE:
            together.wait(60)
        elif room.acquire(blocking=False):
            time.sleep(0.01)
            room.release()
            return 200, body["messages"][0]["content"]
        return 500, "Context size has been exceeded."

    texts = [str(i) for i in range(12)]
    with servers.faulty(respond) as (url, seen):
        replies = Endpoint(url, "m").ask([Request(0, text) for text in texts])
    assert [reply.text for reply in replies] == texts
    assert len(seen) == len(texts) + endpoint.AT_ONCE


def test_a_server_that_has_stopped_is_named(monkeypatch):
    monkeypatch.setattr(endpoint, "RETRIES", 0)
    with servers.faulty(None) as (url, _):
        pass
    with pytest.raises(TomutilsError, match=f"{url} does not answer"):
        Endpoint(url, "m").ask([ASKED])


@pytest.mark.parametrize(
    "url", [f"http://me:{SECRET}@localhost/v1", f"http://localhost/?key={SECRET}", "localhost"]
)
def test_an_address_with_a_secret_is_refused_and_not_repeated(url, tmp_path):
    with pytest.raises(TomutilsError, match="base_url must be") as error:
        settings_of("games")(base_url=url, out_dir=tmp_path)
    assert SECRET not in str(error.value)


@pytest.fixture(scope="module")
def small():
    return engine.load_model(SMALL, dtype="float32", device="cpu", use_cache=False)


@pytest.mark.slow
def test_transformers_serve_plays_without_log_probabilities(small, tmp_path):
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", SMALL, "--device", "cpu", "--dtype", "float32"]
    with servers.started(command, tmp_path / "log") as url:
        speaker = Endpoint(url, SMALL)
        assert speaker.ask([CAPITAL]) == LocalBackend(small).ask([CAPITAL])
        played = Player(speaker).play(matches(["ipd"], "tit_for_tat", 1), 2)
    assert len(played) == 2
    assert played.mass.isna().all()


def llama_serving(model, folder, *flags):
    if not servers.LLAMA_SERVER:
        pytest.skip("llama.cpp's llama-server is not installed; see docs/development.md")
    weights = write_gguf(model, folder / "small.gguf")
    command = [servers.LLAMA_SERVER, "--model", weights, "--ctx-size", "2048", "--threads", "1"]
    return servers.started([*command, *flags], folder / "log")


@pytest.fixture
def llama(small, tmp_path):
    """Left to itself the small model lists both options, which is unreadable."""
    with llama_serving(small, tmp_path, "--grammar", 'root ::= "Yes" | "No"') as url:
        yield url


@pytest.fixture
def shallow_llama(tmp_path_factory):
    """One block of the small model that writes only J or F, for a notebook's many requests."""
    model = engine.load_model(SMALL, dtype="float32", device="cpu", use_cache=False)
    del model.network.model.layers[1:]
    model.config.num_hidden_layers = 1
    flags = "--grammar", 'root ::= "J" | "F"'
    with llama_serving(model, tmp_path_factory.mktemp("llama"), *flags) as url:
        yield url


@pytest.mark.slow
def test_llama_cpp_gives_the_local_models_log_probabilities(llama, small, monkeypatch):
    speaker, sent = Endpoint(llama, "another model"), []
    assert speaker.name.endswith("small.gguf") and not speaker.refused
    complete = speaker._complete
    monkeypatch.setattr(
        speaker, "_complete", lambda said, *how: sent.extend(said) or complete(said, *how)
    )
    (reply,) = speaker.ask([Request(0, "Is snow white?", "My reply is", ("Yes", "No"))])
    (message,) = sent
    prompt = engine.encode_chat(small, message["content"])
    (local,) = engine.score(small, [prompt], list(reply.logp))
    assert reply.logp
    for option, logp in reply.logp.items():
        assert math.exp(logp) == pytest.approx(math.exp(local.logp[option]), abs=0.02)
    with pytest.raises(TomutilsError, match=r"too long.*window"):
        speaker.ask([Request(0, "word " * 3000)])


@pytest.mark.slow
def test_llama_cpp_answers_prompts_that_fit_its_context_only_one_at_a_time(shallow_llama):
    requests = [Request(0, f"{i} " + "word " * 1500) for i in range(endpoint.AT_ONCE)]
    assert {reply.text for reply in Endpoint(shallow_llama, "m").ask(requests)} <= {"J", "F"}


@pytest.mark.slow
def test_notebook_04_runs_on_an_endpoint_with_a_reasoning_model(shallow_llama, tmp_path):
    """The server is real. Its model does not think, so this covers the path and not the result."""
    settings = {
        "base_url": shallow_llama,
        "model": "small",
        "reasoning_model": "small",
        "other_models": "none",
    }
    settings |= dict.fromkeys(
        ["rounds", "episodes", "rps_episodes", "tabular_episodes", "reasoning_tokens"], 2
    )
    settings |= dict.fromkeys(["answer_rounds", "thought_rounds", "thought_tokens"], 1)
    flags = [part for name, value in settings.items() for part in ("-p", name, str(value))]
    assert not cli.main(["run", "04", "--out", str(tmp_path / "out"), *flags])
    scorecard = pd.read_csv(tmp_path / "out" / "scorecard.csv", index_col="id")
    assert scorecard.verdict["games.table_reasoning_model"] == "measured"
    assert not any(SECRET.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
