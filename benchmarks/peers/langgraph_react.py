"""LangGraph's ready-made agent, `create_agent`, with a SQLite checkpoint thread per task."""

import asyncio
import sys

from common import evaluate, read_book
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def main(url: str, data: str, in_flight: int) -> None:
    model = ChatOpenAI(model="scripted", base_url=url, api_key="unused")
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        agent = create_agent(model, [read_book], checkpointer=saver)

        async def solve(task_id: str, question: str) -> str:
            config = {"configurable": {"thread_id": task_id}}
            state = await agent.ainvoke({"messages": [("user", question)]}, config)
            return str(state["messages"][-1].content)

        await evaluate(data, solve, in_flight)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
