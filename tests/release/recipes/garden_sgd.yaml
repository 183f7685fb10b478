# Nesterov momentum with a warm-up and a cosine decay, in the format of the TensorFlow Model Garden.
optimizer:
  type: sgd
  sgd: {momentum: 0.9, nesterov: true, global_clipnorm: 1.0}
learning_rate:
  type: cosine
  cosine: {initial_learning_rate: 0.2, decay_steps: 950, offset: 50}
warmup:
  type: linear
  linear: {warmup_steps: 50}
