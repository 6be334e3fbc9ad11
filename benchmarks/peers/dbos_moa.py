"""Mixture-of-Agents as a DBOS workflow per task and a step per call, on its default SQLite."""

import asyncio
import sys

from common import PROPOSERS, aggregator_prompt, evaluate
from dbos import DBOS, SetWorkflowID
from openai import AsyncOpenAI


async def main(url: str, data: str, in_flight: int) -> None:
    client, slots = AsyncOpenAI(base_url=url, api_key="unused"), asyncio.Semaphore(in_flight)

    @DBOS.step()
    async def ask(*messages: dict[str, str]) -> str:
        async with slots:
            completion = await client.chat.completions.create(model="scripted", messages=messages)
        return str(completion.choices[0].message.content)

    @DBOS.workflow()
    async def mixture(question: str) -> str:
        asked = {"role": "user", "content": question}
        steps = [ask(asked) for _ in range(PROPOSERS)]
        proposals = await asyncio.gather(*steps, return_exceptions=True)
        return await ask({"role": "system", "content": aggregator_prompt(proposals)}, asked)

    async def solve(task_id: str, question: str) -> str:
        with SetWorkflowID(task_id):
            return await mixture(question)

    DBOS(config={"name": "moa", "enable_otlp": False})
    DBOS.launch()
    await evaluate(data, solve, in_flight)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
