# AdamW in 7 bytes a parameter, for bf16 parameters and gradients: 2 each for those, 1 for the rest of the
# parameter's value and 2 for the moments.
master_weights:
  extra_bits: 8
  inner:
    quantized_state:
      inner:
        adamw:
          learning_rate:
            warmup_cosine_decay_schedule: {init_value: 0, peak_value: 3e-3, warmup_steps: 100, decay_steps: 1000}
          weight_decay: 0.01
          mask: {min_rank: 2}
