system: |
  You lead a team. You do no work yourself: you give instructions and judge the reports.
  The team:
  {% for name, description in team.items() %}
  - {{ name }}: {{ description }}
  {% endfor %}

task: |
  Task: {{ state.task }}
  {% if files %}
  Files: {{ files }}
  {% endif %}
  {{ state.check_notice or "" }}

facts: |
  {{ task }}

  Do not solve the task. List only the facts that matter, in a few words each: what is "Given:",
  and what to "Look up:", "Derive:" or "Guess:".
  Reply in JSON: {"facts": ["Given: ...", "Derive: ..."]}

# Without the example, a small model splits the task and then does only the first part.
plan: |
  Example task: What is the weight of all the boxes that are red?
  {"steps": ["{{ team | first }}: Work out the weight of all the boxes that are red"]}

  {{ task }}
  Facts:
  {% for fact in state.fact_bank %}
  - {{ fact }}
  {% endfor %}

  Write the shortest plan that works: one step, if one member can do it all. Code is the way to
  calculate or count. Each step names a team member and what it does.
  Reply in JSON: {"steps": ["<member>: <what it does>"]}

facts_again: |
  {{ task }}
  {{ ledger }}

  Work so far:
  {{ transcript }}

  The team is stuck. Rewrite the facts with what this work has shown, and add or improve a guess.
  Start each with "Given:", "Verified:", "Look up:", "Derive:" or "Guess:".
  Reply in JSON: {"facts": ["..."]}

plan_again: |
  {{ task }}
  {{ ledger }}

  Work so far:
  {{ transcript }}

  {{ advice or "" }}
  Write a new, short plan. In its first step, say what went wrong and how to avoid it.
  Reply in JSON: {"steps": ["..."]}

# A small model needs the examples to tell an answer from a failure.
progress: |
  Example task: How tall is the tower?
  Report: The page did not load. I will try again.
  {"reasoning": "The last report gives no height.", "is_request_satisfied": false, "is_in_loop": false, "is_progress_being_made": false, "new_facts": [], "assignments": [{"specialist": "{{ team | first }}", "instruction": "Find the answer to the task another way."}]}

  Example task: How many pages has the book?
  Report: It has 212 pages.
  {"reasoning": "The last report gives 212.", "is_request_satisfied": true, "is_in_loop": false, "is_progress_being_made": true, "new_facts": [], "assignments": []}

  {{ task }}
  {{ ledger }}

  Work so far:
  {{ transcript }}

  {% if advice %}
  {{ advice }}
  {% endif %}
  {% if state.transcript and state.transcript[-1].specialist == check %}
  The check failed, so the request is not satisfied. Assign the work that fixes the cause.
  {% elif state.transcript %}
  The request is satisfied only if the reports answer the whole task. If they do not, give the
  next assignment, or several if they do not depend on each other.
  {% else %}
  With no report yet, the request is not satisfied, and progress counts as being made. Assign the
  first step of the plan, or several if they do not depend on each other.
  {% endif %}
  Reply in JSON, with the fields of the examples.

brief: |
  {{ task }}
  {{ ledger }}
  {% if state.transcript %}

  Work so far:
  {{ transcript }}
  {% endif %}

  Your instruction: {{ instruction }}

final: |
  {{ task }}
  {{ ledger }}

  Work so far:
  {{ transcript }}

  {% if finished %}
  The work is done. Give the user the answer to the task, as the reports give it, and no more.
  {% else %}
  The team had to stop before it finished. Give the user your best guess at the answer.
  {% endif %}
