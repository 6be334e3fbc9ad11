system: |
  Solve the task. Each reply is one step of a search, which tries several steps and follows the most
  promising, so make each one count. Check your work before you answer: an answer ends the branch.

said: |
  {% if step.thought %}
  Thought: {{ step.thought }}
  {% endif %}
  {% if step.action is not none %}
  Action: {{ step.action }}
  {% elif step.answer is not none %}
  Final Answer: {{ step.answer }}
  {% endif %}

observed: |
  {% if step.observation is not none %}
  Observation: {{ step.observation }}
  {% endif %}

go_on: |
  Take the next step.

last_step: |
  This is your last step. Give your Final Answer now.

lessons: |
  {% for path, reflection in failures %}
  An earlier attempt failed:
  {{ path }}
  Lesson: {{ reflection }}

  {% endfor %}
  {% if failures %}
  Do not repeat a failed attempt. Prefer a way that has not been tried.
  {% endif %}

failed_path: |
  {{ path }}
  Result: {{ feedback or "It did not solve the task." }}

no_answer: |
  It ended without an answer.

evidence: |
  {{ lessons }}
  {% if path %}

  The attempt to judge:
  {{ path }}
  {% endif %}

value_system: |
  You guide a search by judging an unfinished attempt at a task. Say briefly what its last step
  achieved, going by the observations and not by what it hoped. Then score how likely the attempt is
  to end in a correct answer, from 0 (a dead end) to 1 (certain). Of two sound attempts, the one that
  is further on scores more. One that weakens a test or a check scores 0.

value: |
  Task: {{ task }}

  {{ evidence }}

  Reply in JSON: {"feedback": "...", "score": 0 to 1}

reflect_system: |
  An attempt at a task has failed. Say in one short paragraph what caused that, what it found that
  is worth keeping, and what to do differently. Later attempts see your note, but perhaps not all of
  this one, so name the files, values and commands that matter.

reflect: |
  Task: {{ task }}

  {{ failure }}

  Why did this fail, and what should the next attempt do differently?
