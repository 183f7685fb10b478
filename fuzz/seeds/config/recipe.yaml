chain:
  - clip_by_global_norm: {max_norm: &one 1.0}
  - adamw:
      learning_rate:
        warmup_cosine_decay_schedule: {init_value: 0, peak_value: *one, warmup_steps: 10, decay_steps: 1_000}
      weight_decay: 1e-2
