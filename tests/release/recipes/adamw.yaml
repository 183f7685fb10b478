# The usual start: clipped AdamW with a warm-up and a cosine decay. Biases and norms' scales do not decay.
chain:
  - clip_by_global_norm: {max_norm: 1.0}
  - adamw:
      learning_rate:
        warmup_cosine_decay_schedule: {init_value: 0, peak_value: 3e-3, warmup_steps: 100, decay_steps: 1000}
      weight_decay: 0.01
      mask: {min_rank: 2}
