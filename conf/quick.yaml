# distlesion train quick --data DATA --out RUN
# Two EfficientNets that take about equally long, one on each of two CPU cores. docs/results.md has its scores.
data: {size: 192, crop: 0.8}
grid:
  backbones: [tf_efficientnet_b0.ns_jft_in1k, tf_efficientnetv2_s.in21k_ft_in1k]
  heads: [linear]
  # These three make the paper's heads cheap, if you add any.
  share_trunk: true
  head_width: 32
  shortcut: true
augment: {brightness: 0.1, contrast: 0.15, tint: 0.05}
train:
  epochs: 2
  min_epoch_size: 1000
  max_epoch_size: 3600
  batch_size: 16
  lr: 0.0006
  weight_decay: 0.05
  logit_adjust: 1.2
  freeze: 3
ensemble: {views: 2}
per_backbone:
  tf_efficientnet_b0.ns_jft_in1k: {train.epochs: 4, train.lr: 0.001, train.trunk_lr: 0.6}
  tf_efficientnetv2_s.in21k_ft_in1k: {data.size: 160, train.lr: 0.001, train.trunk_lr: 0.4, train.freeze: 4}
tune:
  space:
    train.lr: 0.0002 to 0.005 log
    train.weight_decay: 0.005 to 0.3 log
    train.balance: 0 to 1
    train.logit_adjust: 0.8 to 1.8
