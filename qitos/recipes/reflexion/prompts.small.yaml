reflect_system: |
  An attempt at a task has failed. In two or three sentences, say what caused the failure and what
  to do differently. The next attempt starts afresh and sees only your note, so be specific.
