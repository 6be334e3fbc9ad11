tools: |
  Your tools:
  {% for tool in tools %}
  - {{ tool.signature }}{{ ": " ~ tool.description if tool.description }}
  {% for note in tool.parameters.notes() %}
      {{ note }}
  {% endfor %}
  {% endfor %}

  To call a tool, end your reply with a line like this one. You get the result as an Observation.
  Action: {{ (tools | first).example }}
  Arguments are Python literals. Put text of several lines in """triple quotes""", or in
  r"""raw ones""" if it has backslashes. A reply may hold several Action lines, which run in
  order: send together all calls that do not depend on a result you have yet to see.

  When you have finished, make no call, and reply with "Final Answer:" and then the answer.

native_tools: |
  Use your tools as you need them. Calls in one reply run in order: send together all that do not
  depend on a result you have yet to see. When you have finished, make no call, and reply with
  "Final Answer:" and then the answer.

no_tools: |
  Reason as much as you need, and end with "Final Answer:" and then the answer.

observation: |
  {% for result in results %}
  Observation: {{ result }}
  {% endfor %}

# A turn with native calls, for a model that goes on in text.
calls: |
  {{ thought or "" }}
  {% for action in actions %}
  Action: {{ action }}
  {% endfor %}

written_call: |
  A call that is written as text is not run. Make a real tool call, or start with "Final Answer:".

go_on: |
  Go on with the task.

malformed: |
  That reply cannot be used: {{ problem }}
  Reply again, in exactly the form that was asked for.

truncated: |
  That reply was cut off at the token limit, and nothing in it was used. Reply again more briefly,
  and split long work over several replies if you can.
  {% if calls %}
  None of its calls was run: {{ calls | join(", ") }}. Send fewer at once, or shorter arguments.
  {% endif %}

cut: |
  [A result may have {{ limit }} characters. For the rest, call the tool again for a smaller part.]

timed_out: |-
  {{ name }} was stopped at its time limit of {{ seconds }} s. It may have had some or all of its effect.

# The task of a follow-up, or of a request to `qitos serve`. It only grows at its end.
conversation: |
  The task is the user's last message in this conversation. The rest is what has been said and done
  so far{{ ", and its system message holds throughout" if "system" in turns | map(attribute="role") }}.

  {% for turn in turns %}
  <{{ turn.role }}>
  {{ turn.text }}
  {% if turn.changed %}
  [Changed files: {{ turn.changed | join(", ") }}]
  {% endif %}
  </{{ turn.role }}>

  {% endfor %}
  <user>
  {{ task }}
  </user>

typed: |
  {{ task }}

  The user's final answer must be JSON that fits the schema below, with no prose around it. It goes
  after any "Final Answer:". Plans and reports on the way to it keep their own form.
  {{ schema }}

retype: |
  This task has been answered, but not in the form that it needs.

  <task>
  {{ task }}
  </task>

  <answer>
  {{ answer }}
  </answer>

  The problem: {{ problem }}

  Give that answer as JSON, and nothing else, that fits this JSON Schema. Keep what it says, and
  invent no facts.
  {{ schema }}
