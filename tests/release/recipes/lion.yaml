# Half of AdamW's state. Every value moves by the full rate, so the rate is lower and the decay higher.
lion:
  learning_rate:
    warmup_cosine_decay_schedule: {init_value: 0, peak_value: 1e-3, warmup_steps: 100, decay_steps: 1000}
  weight_decay: 0.1
  mask: {min_rank: 2}
