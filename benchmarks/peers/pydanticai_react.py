"""A Pydantic AI agent with a function tool. It keeps nothing for recovery."""

import asyncio
import sys

from common import evaluate, read_book
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def main(url: str, data: str, in_flight: int) -> None:
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="unused"))
    agent = Agent(model, tools=[read_book])

    async def solve(task_id: str, question: str) -> str:
        return (await agent.run(question)).output

    await evaluate(data, solve, in_flight)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
