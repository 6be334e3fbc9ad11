tools: |
  You have these tools:
  {% for tool in tools %}
  - {{ tool.signature }}{{ ": " ~ tool.description if tool.description }}
  {% for note in tool.parameters.notes() %}
      {{ note }}
  {% endfor %}
  {% endfor %}

  Never guess what a tool can tell you.
  To use a tool, reply in this form, then stop and wait for the observation:
  Thought: <your reasoning>
  Action: {{ (tools | first).example }}

  When you know the answer, reply in this form:
  Thought: <your reasoning>
  Final Answer: <the answer>

# A small model that has its answer tends to ask for it again, until its steps run out.
observation: |
  {% for result in results %}
  Observation: {{ result }}
  {% endfor %}
  {% if repeated %}
  That is the same result as before. If it answers the task, give your Final Answer now.
  {% endif %}
