"""Mixture-of-Agents with Agent Framework's agents. It keeps nothing for recovery."""

import asyncio
import sys

from agent_framework import Agent, Message
from agent_framework.openai import OpenAIChatCompletionClient
from common import PROPOSERS, aggregator_prompt, evaluate


async def main(url: str, data: str, in_flight: int) -> None:
    client = OpenAIChatCompletionClient(model="scripted", base_url=url, api_key="unused")
    agent, slots = Agent(client=client), asyncio.Semaphore(in_flight)

    async def ask(*messages: Message) -> str:
        async with slots:
            return (await agent.run(list(messages))).text

    async def solve(task_id: str, question: str) -> str:
        asked = Message("user", [question])
        proposals = await asyncio.gather(*(ask(asked) for _ in range(PROPOSERS)))
        return await ask(Message("system", [aggregator_prompt(proposals)]), asked)

    await evaluate(data, solve, in_flight)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
