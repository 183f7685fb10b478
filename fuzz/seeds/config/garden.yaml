trainer:
  optimizer_config:
    optimizer: {type: sgd, sgd: {momentum: 0.9}}
    learning_rate: {type: stepwise, stepwise: {boundaries: [10, 20], values: [0.1, 0.01, 0.001]}}
    warmup: {type: linear, linear: {warmup_steps: 5}}
