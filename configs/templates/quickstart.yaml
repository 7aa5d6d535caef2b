# A small model whose prompt ends with failed tests writes tests of its own, up to the length limit.
# So a retry's prompt ends with the task once more.
hint: |-
  An earlier solution was wrong. {{ feedback }}

  {% if reflection %}Your notes on what went wrong:
  {{ reflection }}

  {% endif %}{{ prompt }}

  Answer with only the function, and keep it short.
