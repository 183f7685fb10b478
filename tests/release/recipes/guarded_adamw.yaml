# AdamW on batches four times as large. A gradient that holds a NaN or an infinity is dropped.
apply_if_finite:
  max_consecutive_errors: 10
  inner:
    multi_steps:
      every_k_schedule: 4
      inner:
        adamw:
          learning_rate: {cosine_decay_schedule: {init_value: 1e-2, decay_steps: 250}}
          weight_decay: 0.01
          mask: {min_rank: 2}
