# Orthogonalised momentum for matrices and AdamW for the rest. consistent_rms lets them share one rate.
muon:
  learning_rate:
    warmup_stable_decay_schedule:
      {init_value: 0, peak_value: 5e-3, warmup_steps: 50, stable_steps: 650, decay_steps: 300}
  consistent_rms: 0.2
  weight_decay: 0.01
