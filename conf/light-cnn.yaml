# distlesion train light-cnn --data DATA --out RUN
# Two small CNNs against an SVM, a random forest and a hybrid, under four conditions. See docs/light-cnn.md.
data: {size: 128}
grid:
  backbones: [basic_cnn, proposed_cnn]
  heads: [linear]
  pretrained: false
augment: {quarter_turns: false}
train:
  epochs: 50
  batch_size: 32
  lr: 0.001
  l2: 0.00001
  schedule: constant
  balance: 0
  logit_adjust: 0
study:
  conditions: [imbalanced, imbalanced-augmented, balanced, balanced-augmented]
  shallow: [svm, forest, hybrid]
tune: {backbones: [proposed_cnn]}
