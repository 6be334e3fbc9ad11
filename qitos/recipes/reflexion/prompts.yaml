act: |
  Solve the task, and check your work before you answer.
  {% if lessons %}
  Your earlier attempts failed, and their changes were undone. Use what you learned:
  {% for lesson in lessons %}
  - {{ lesson }}
  {% endfor %}
  {% endif %}

evidence: |
  {% for step in trial.steps if step.thought or step.actions %}
  {% if loop.first %}
  The attempt:
  {% endif %}
  {% if step.thought %}
  Thought: {{ step.thought }}
  {% endif %}
  {% for done in step.actions %}
  Action: {{ done.action }}
  Observation: {{ done.observation }}
  {% if done.problem %}
  Problem: {{ done.problem }}
  {% endif %}
  {% endfor %}
  {% endfor %}
  {% if trial.stop_reason != "final" %}
  It was stopped: {{ {
    "max_steps": "it ran out of steps",
    "repeating": "it kept repeating one action",
    "truncated": "a reply was too long",
    "context_overflow": "it read more than the model can hold",
    "malformed_reply": "its replies could not be read",
  }.get(trial.stop_reason, trial.stop_reason) }}.
  {% endif %}

no_answer: |
  The attempt ended without an answer.

unanswered: |
  The work is in the files. {{ feedback }}

reflect_system: |
  An attempt at a task has failed. Write a note for the next one, which starts from the original
  files and sees only your note. Say what caused the failure, what was right and should be done
  again, and what to do differently. Name the files, values and commands that matter. Never advise
  weakening a test or a check.

reflect: |
  Task: {{ task }}
  {% for lesson in lessons %}
  Earlier note: {{ lesson }}
  {% endfor %}

  {{ evidence }}
  {% if trial.answer is not none %}
  Answer: {{ trial.answer }}
  {% endif %}

  Verdict: {{ trial.feedback }}

  Write your note.
