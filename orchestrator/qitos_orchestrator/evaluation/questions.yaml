function_names: |
  {% for name, count in functions.items() %}
  Write it in Python, as `{{ name }}`, with {{ count }} argument{{ "s" if count != 1 }}.
  {% endfor %}

visible_tests: |
  Your Python code must pass this, and other tests like it:
  {{ tests }}
