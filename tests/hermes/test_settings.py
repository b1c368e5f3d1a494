from datetime import UTC, datetime
from hashlib import sha256

import pytest

from tiercron.core.messages import Hop

KEY, OTHER, THIRD = (f"fake-{word}-0123456789" for word in ("one", "two", "three"))
OPENROUTER = "https://openrouter.ai/api/v1"


def mark(secret):
    return "sha256:" + sha256(secret.encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("vendor/big", "openrouter/vendor/big"),
        (
            {"default": "vendor/big", "provider": "auto", "base_url": OPENROUTER},
            "openrouter/vendor/big",
        ),
        ({"default": "anthropic/claude-x-4.6", "provider": "Claude"}, "anthropic/claude-x-4-6"),
        ({"model": "google/gem", "provider": "google"}, "gemini/gem"),
        ({"default": "gpt", "provider": "openai-api"}, "openai/gpt"),
        ({"default": "glm-5", "provider": "zai"}, "zai/glm-5"),
        ({"default": "m", "provider": "spare"}, "custom:spare/m"),
        ({"default": "q", "provider": "vllm", "base_url": "http://gpu:80/v1"}, "custom:gpu-80/q"),
    ],
)
def test_the_main_model(move, model, expected):
    move.config["model"], move.env["OPENROUTER_API_KEY"] = model, KEY
    move.go()
    assert str(move.settings.model) == expected
    assert move.keys("openrouter") == [("OPENROUTER_API_KEY", KEY)]


def test_a_main_model_behind_a_login_is_left_out(move):
    move.config["model"] = {"provider": "nous", "default": "m"}
    move.job(provider="openai-codex", model="gpt")
    job = move.go()["job"]
    assert (move.settings.model, job.enabled, job.fallback) == (None, False, ())
    assert "'nous' needs a login" in move.notes


def test_a_leftover_address_and_its_key_are_ignored(move):
    move.config["model"] = {"provider": "anthropic", "default": "c", "base_url": OPENROUTER}
    move.config["model"] |= {"api_key": KEY, "api_mode": "chat_completions"}
    move.go()
    provider = move.settings.providers["anthropic"]
    assert (provider.base_url, provider.api) == ("https://api.anthropic.com", "anthropic")
    assert move.keys("anthropic") == []


def test_pins(move):
    move.env["OPENROUTER_API_KEY"] = KEY
    move.job("model", model="big")
    move.job("provider", provider="custom:box")
    move.job("cloud", provider="openrouter", model="v/m")
    move.job("loopback", provider="lmstudio", model="l")
    move.job("address", provider="openrouter", model="x", base_url="https://llm.example/v1/")
    assert {name: (str(job.model), job.fallback) for name, job in move.go().items()} == {
        "model": ("custom:main/big", None),
        "provider": ("custom:box/m", ()),
        "cloud": ("openrouter/v/m", None),
        "loopback": ("lmstudio/l", ()),
        "address": ("custom:llm-example/x", ()),
    }
    assert move.keys("custom:llm-example") == []


def test_a_loopback_address_that_any_job_may_reach_is_not_taken_for_local(move):
    for name in "main", "spare", "box":
        move.job(name, provider=f"custom:{name}")
    jobs = move.go()
    assert [name for name, job in jobs.items() if move.settings.is_local(job.model)] == ["box"]


def test_fallbacks_keep_their_order_and_their_keys(move):
    move.env["LAB_KEY"] = OTHER
    lab = {"provider": "custom", "model": "l", "base_url": "http://lab/v1", "key_env": "LAB_KEY"}
    move.config["fallback_providers"] += [{"provider": "xai"}, lab]
    move.config["fallback_model"] = {"provider": "deepseek", "model": "deepseek-v9", "api_key": KEY}
    move.go()
    chain = list(map(str, move.settings.fallback_providers))
    assert chain == ["custom:spare/s", "custom:lab/l", "deepseek/deepseek-v9"]
    assert (move.keys("custom:lab"), move.keys("deepseek")) == (
        [("LAB_KEY", OTHER)],
        [("config", KEY)],
    )
    assert "fallback_providers[1]" in move.notes


def test_the_providers_section(move):
    move.env |= {"CORP": KEY, "HOST": "corp.example"}
    corp = {"name": "My Corp", "api": "https://${HOST}/v1", "api_key": "${CORP}", "rpm": 5}
    corp |= {"transport": "anthropic_messages", "extra_headers": {"X-Token": OTHER}}
    move.config["providers"] = {"corp": corp, "gone": {"url": "https://${NOWHERE}/v1"}}
    move.config["credential_pool_strategies"] = {"custom:my-corp": "Round_Robin", "xai": "best"}
    move.job(provider="corp")
    name = move.go()["job"].model.provider
    provider = move.settings.providers[name]
    assert (provider.base_url, provider.api) == ("https://corp.example/v1", "anthropic")
    assert (provider.headers, move.keys(name)) == ({"X-Token": OTHER}, [("CORP", KEY)])
    assert move.settings.credential_pool_strategies == {name: "round_robin"}
    assert move.files_with(OTHER) == [move.root / ".env"]
    for words in (
        "corp: not carried over: rpm",
        "providers.gone",
        "strategies: not carried over: xai",
    ):
        assert words in move.notes


def test_side_tasks_and_openrouter_preferences(move):
    move.config["auxiliary"] = {
        "vision": {"provider": "custom:box", "model": "eye", "timeout": 30, "base_url": ""},
        "compression": {
            "provider": "auto",
            "model": "",
            "fallback_chain": move.config["fallback_providers"],
        },
        "approval": {"provider": "main"},
        "curator": {"provider": "auto"},
        "skills_hub": {"provider": "custom:box", "model": "small"},
    }
    move.config["provider_routing"] = {"sort": "price", "only": ["A"], "zdr": True, "mood": 1}
    move.config["dreams"] = {"on": True}
    move.env["TAVILY_API_KEY"] = KEY
    move.go()
    tasks = move.settings.auxiliary
    assert (tasks["vision"].hop, tasks["vision"].timeout) == (Hop("custom:box", "eye"), 30)
    assert tasks["compression"].hop is None
    assert tasks["compression"].fallback_chain == (Hop("custom:spare", "s"),)
    assert tasks["skills_hub"].hop == Hop("custom:box", "small")
    assert tasks["approval"].hop == move.settings.model
    assert move.settings.provider_routing == {"sort": "price", "only": ["A"], "zdr": True}
    for name in "curator", "mood", "dreams", "TAVILY_API_KEY":
        assert f"not carried over: {name}" in move.notes
    assert move.files_with(KEY) == []


def test_keys_keep_their_order_wherever_they_came_from(move):
    move.env["OPENROUTER_API_KEY"] = OTHER
    move.pools["openrouter"] = [
        {"label": "mine", "priority": 5, "access_token": THIRD},
        {"priority": 1, "source": "env:OPENROUTER_API_KEY", "secret_fingerprint": mark(OTHER)},
        {"label": "mine", "priority": 0, "access_token": KEY, "base_url": OPENROUTER},
        {"label": "far", "priority": 6, "access_token": "far" * 4, "base_url": "https://x.example"},
        {"label": "dead", "priority": 7, "access_token": "dead" * 4, "last_status": "dead"},
    ]
    move.go()
    assert move.keys("openrouter") == [
        ("mine", KEY),
        ("openrouter_api_key", OTHER),
        ("mine-2", THIRD),
    ]
    assert "another address" in move.notes
    assert "revoked" in move.notes


def test_oauth_is_never_copied(move):
    token = "sk-ant-" + "oat01-abcdefgh"
    move.env["ANTHROPIC_API_KEY"] = token + "2"
    move.pools["anthropic"] = [
        {"auth_type": "oauth", "access_token": KEY, "refresh_token": OTHER},
        {"auth_type": "api_key", "access_token": token},
    ]
    move.go()
    assert [move.files_with(secret) for secret in (KEY, OTHER, token)] == [[], [], []]
    assert move.notes.count("OAuth") == 3


def test_only_live_cooldowns_come_along(move):
    now = move.now

    def benched(label, code, ago, reset=None):
        entry = {"label": label, "access_token": f"fake-{label}", "last_status": "exhausted"}
        return entry | {
            "last_error_code": code,
            "last_status_at": now - ago,
            "last_error_reset_at": reset,
        }

    move.config["custom_providers"][0]["api_key"] = KEY
    move.pools["custom:main"] = [
        benched("quota", 402, 600),
        benched("over", 402, 3601),
        benched("auth", 401, 60),
        benched("auth-over", 401, 301),
        benched("millis", 429, 9000, (now + 50) * 1000),
        benched("iso", 429, 0, datetime.fromtimestamp(now + 70, UTC).isoformat()),
        benched("reset", 429, 0, now - 1),
        benched("config", 429, 0) | {"access_token": None, "secret_fingerprint": mark(KEY)},
    ]
    move.go()
    assert {label: (c.reason, c.until - now) for label, c in move.cooldowns().items()} == {
        "quota": ("quota", 3000),
        "auth": ("auth", 240),
        "millis": ("rate_limit", 50),
        "iso": ("rate_limit", 70),
        "config": ("rate_limit", 3600),
    }
