# The task, the drafts and their feedback are the turns of one conversation, so each request
# begins with the one before it and servers can reuse their prompt cache.
refine: |
  {% if feedback %}
  Feedback: {{ feedback }}
  {% endif %}
  {% if advice %}
  {{ advice }}
  {% endif %}

  Write a better answer to the task: fix what the feedback rightly finds, and keep what was good.
  Give the whole new answer, and nothing else.

improve: |
  The answer is not good enough yet. Find its faults and fix them.
