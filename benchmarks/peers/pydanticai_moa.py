"""Mixture-of-Agents with Pydantic AI's agents. It keeps nothing for recovery."""

import asyncio
import sys

from common import PROPOSERS, aggregator_prompt, evaluate
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def main(url: str, data: str, in_flight: int) -> None:
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="unused"))
    agent = Agent(model, max_concurrency=in_flight)

    async def solve(task_id: str, question: str) -> str:
        results = await asyncio.gather(*(agent.run(question) for _ in range(PROPOSERS)))
        system = aggregator_prompt([result.output for result in results])
        return (await agent.run(question, instructions=system)).output

    await evaluate(data, solve, in_flight)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
