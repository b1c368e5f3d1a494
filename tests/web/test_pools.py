import asyncio

from tests.web.boards import open_board
from tiercron.core.clock import system_clock
from tiercron.drill.simulator import Response


async def test_an_unset_variable_is_shown_with_what_to_do(folder, sim):
    half = {"base_url": sim.url("half"), "key_env": ["B1", "SECOND_KEY"]}
    bare = {"base_url": sim.url("bare"), "key_env": "BARE_KEY"}
    folder.settings(providers={"half": half, "bare": bare})
    folder.job(model="groq/m")
    async with open_board(folder) as board:
        text = await board.text("/pools")
    assert "half 1 of 2 keys ready" in text and "SECOND_KEY not set" in text
    assert "bare has no key" in text and "Fix: set BARE_KEY in .env" in text
    assert "groq has no key" in text and "mistral" not in text


async def test_a_keyless_server_that_answers_503_is_not_ready(folder, sim):
    folder.settings(providers={"lab": {"base_url": sim.url("lab"), "local": True}})
    folder.job(model="lab/m", fallback=["b/m"])
    sim.raw(Response({"error": "loading the model"}, 503), provider="lab")
    await asyncio.to_thread(folder.cli, "run", "job")
    async with open_board(folder, system_clock) as board:
        lab = (await board.text("/pools")).partition(" lab ")[2]
    assert lab.startswith("has a model that is unavailable") and "HTTP 503" in lab
    assert "ready" not in lab and "top" not in lab
