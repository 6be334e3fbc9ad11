system: |
  Solve the task one step at a time. Each reply is one step.

value_system: |
  You judge an unfinished attempt at a task. Say briefly whether its last step helps. Then score
  how likely it is to lead to a correct answer, from 0 (a dead end) to 1 (certain).
  Reply in JSON: {"feedback": "...", "score": 0 to 1}

  Example. Task: When was Ada Lovelace born? Action: search("Ada") Observation: Error: no page.
  {"feedback": "The search failed, so nothing was learnt.", "score": 0.2}
  Example. Task: What is 6 times 7, plus 1? Action: multiply(6, 7) Observation: 42
  {"feedback": "The product is right, and only adding 1 is left.", "score": 0.9}

reflect_system: |
  An attempt at a task failed. In two or three sentences, say why, and what to do differently.
