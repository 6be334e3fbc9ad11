judge_system: |
  You judge an answer to a task. Check it yourself, against the task and any evidence: a claim that
  something works counts only if the evidence shows it. First give feedback that its author can act
  on: what is wrong or missing, and how to fix it. Then score it from 0 (wrong) to 1 (correct and
  complete). Length and confidence earn nothing.

judge: |
  Task: {{ task }}
  {% if evidence %}

  {{ evidence }}
  {% endif %}

  Answer: {{ answer }}

  Reply in JSON: {"feedback": "...", "score": 0 to 1}

check_result: |
  `{{ command }}` {{ "failed with exit code %d" % returncode if returncode else "passed" }}.
  {{ output }}

not_checked: |
  {% if approved %}
  The user wants this answer instead:
  {% else %}
  The user did not allow this answer to be checked.
  {% endif %}
  {{ text }}

function_result: |
  {% if score == 1 %}
  The check passed.
  {% elif score == 0 %}
  The check failed.
  {% else %}
  The check scored it {{ "%.2f" % score }} of 1.
  {% endif %}

task_with_files: |
  {{ task }}
  {% if files %}

  Files in your workspace:
  {{ files }}

  Change only what the task needs, and leave no scratch files. Never weaken, skip or delete a test
  to make it pass. If the task cannot be done, say so and why.
  {% endif %}

task_with_texts: |
  {% for path, text in texts.items() %}
  <file name="{{ path }}">
  {{ text.rstrip() }}
  </file>

  {% endfor %}
  {% if unread %}
  Files that you cannot read: {{ unread }}

  {% endif %}
  {{ task }}

trajectory: |
  {% for step in steps %}
  {% if step.thought %}
  Thought: {{ step.thought }}
  {% endif %}
  {% for done in step.actions %}
  Action: {{ done.action }}
  Observation: {{ done.observation }}
  {% endfor %}
  {% endfor %}

check_notice: |
  The result will be checked with this command, which must exit with 0: `{{ command }}`
  {% if result %}
  On the untouched files, with no answer yet:
  {{ result }}
  {% endif %}
