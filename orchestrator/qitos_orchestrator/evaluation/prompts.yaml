reference: |
  {% if target %}
  Reference answer: {{ target }}
  Score 1 if the answer agrees with the reference, and 0 if it does not.
  {% endif %}

any_of: |
  {{ "Any one of: " if answers[1:] }}{{ answers | join("; ") }}
