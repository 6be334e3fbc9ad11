# qitos orchestrate --config lats/config.yaml --task "..."
method: lats
max_steps: 20
max_simulations: 5        # Paths to try
exploration_weight: 1.41  # Higher favours branches that were seldom tried
success_threshold: 0.8    # The reward that ends the search
width: 3                  # Actions sampled at each node
max_depth: null           # Steps in a path; null is 25, or 5 in the small profile
value_weight: 0.5         # The model's share of a value; the rest is self-consistency
parallel_rollouts: 1      # Paths tried at once
temperature: null         # null takes the model's, or else 0.7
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
#   lats.expand: small
