system: |
  {% if proposals %}
  Several models answered the user's request. Their responses are below, and any may be wrong.
  Check them, keep what is right, and write one accurate answer in the form that the user asks for.
  {% for proposal in proposals %}

  Response {{ loop.index }}:
  {{ proposal.content }}
  {% endfor %}

  {% endif %}
  {{ advice or "" }}
