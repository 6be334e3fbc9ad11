# Settings for the local model. Replies are kept short because it writes slowly on a CPU.
profile: small
model:
  temperature: 0
  max_tokens: 512
  context_window: 8192
  native_tools: false
