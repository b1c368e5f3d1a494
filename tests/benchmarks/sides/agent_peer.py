"""LangGraph, with each step committed: `agent_peer.py URL FOLDERS COUNT`.

It is the leanest form of its agent: a plain graph with no middleware, a tool that needs no
thread, and aiohttp, which takes less CPU here than the SDK's default client.
"""

import asyncio
import sys
import time
from contextvars import ContextVar
from pathlib import Path

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import DefaultAioHttpClient
from workload import ANSWER, KEYS, MODEL, agent_prompt, database_bytes, peak_megabytes

url, folders, count = sys.argv[1], Path(sys.argv[2]).resolve(), int(sys.argv[3])
DATABASE = "checkpoints.db"
own_folder = ContextVar("folder")


@tool
async def read_file(path: str) -> str:
    """Read a file in your folder."""
    folder = own_folder.get()
    file = (folder / path).resolve()
    return file.read_text() if file.is_relative_to(folder) else "That is outside your folder."


async def main():
    client = DefaultAioHttpClient()
    model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEYS["KEY_1"], http_async_client=client)
    model = model.bind_tools([read_file])

    async def ask(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def next_node(state):
        return tools_condition(state)

    graph = StateGraph(MessagesState).add_node("model", ask).add_node(ToolNode([read_file]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", next_node, ["tools", "__end__"])
    async with AsyncSqliteSaver.from_conn_string(DATABASE) as saver:
        agent = graph.compile(checkpointer=saver)

        async def converse(number):
            own_folder.set(folders / str(number))
            config = {"configurable": {"thread_id": str(number)}, "recursion_limit": 1000}
            start = {"messages": [("user", agent_prompt(number))]}
            *before, last = (await agent.ainvoke(start, config, durability="sync"))["messages"]
            read = all(each.text.startswith("Note ") for each in before if each.type == "tool")
            return read and last.text == ANSWER

        await converse(count)
        stored, cpu = database_bytes(DATABASE), time.process_time()
        done = sum(await asyncio.gather(*map(converse, range(count))))
        cpu, stored = time.process_time() - cpu, database_bytes(DATABASE) - stored
    peak = peak_megabytes()
    print("result", done, cpu, peak, stored)


asyncio.run(main())
