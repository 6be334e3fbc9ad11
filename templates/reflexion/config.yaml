# qitos orchestrate --config reflexion/config.yaml --task "..."
method: reflexion
max_steps: 15
max_reflections: 3      # Retries after the first trial
success_threshold: 0.6  # The score that ends the trials
memory_size: 3          # The latest lessons that a trial sees
trial_steps: null       # Steps in one trial; null is 50, or 10 in the small profile
# tools: [my_module:my_function]
# verify: pytest -q

model:
  provider: openai_compatible
  # Name yours here, or set QITOS_MODEL and OPENAI_BASE_URL. The key comes from OPENAI_API_KEY.
  # model: qwen3:8b
  # base_url: http://localhost:11434/v1

# To give a role other models:
# models:
#   small: {model: "qwen3:1.7b"}
# roles:
#   reflexion.act: small
