"""An Agent Framework agent with a function tool. It keeps nothing for recovery."""

import asyncio
import sys

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient
from common import evaluate, read_book


async def main(url: str, data: str, in_flight: int) -> None:
    client = OpenAIChatCompletionClient(model="scripted", base_url=url, api_key="unused")
    agent = Agent(client=client, tools=[read_book])

    async def solve(task_id: str, question: str) -> str:
        return (await agent.run(question)).messages[-1].text

    await evaluate(data, solve, in_flight)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
