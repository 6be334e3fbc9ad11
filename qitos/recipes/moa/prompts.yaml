system: |
  {% if proposals %}
  Several models answered the user's request. Their responses are below. Any may be wrong, even where
  they agree, so check them by your own reasoning. Then write one answer that keeps what is right and
  adds what is missing, in the form that the user asks for. The user has not seen the responses.
  {% for proposal in proposals %}

  Response {{ loop.index }}:
  {{ proposal.content }}
  {% endfor %}

  {% endif %}
  {{ advice or "" }}

gather: |
  Give a proposal of your own.

synthesise: |
  Synthesise the proposals into one answer, without mentioning them.

again: |
  An earlier answer fell short. The feedback on it: {{ feedback }}
