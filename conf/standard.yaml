# distlesion train standard --data DATA --out RUN
# A transformer and two CNNs, which make different mistakes. Sized for an hour on two CPU cores with bf16.
# docs/results.md has its scores.
data: {size: 192, crop: 0.8}
grid:
  backbones: [vit_small_patch14_dinov2.lvd142m, tf_efficientnetv2_s.in21k_ft_in1k, tf_efficientnet_b0.ns_jft_in1k]
  heads: [linear]
augment: {brightness: 0.1, contrast: 0.15, tint: 0.05}
train:
  epochs: 3
  min_epoch_size: 1000
  max_epoch_size: 7200
  batch_size: 16
  lr: 0.001
  weight_decay: 0.05
  logit_adjust: 1.35
  freeze: 3
ensemble: {views: 2}
per_backbone:
  vit_small_patch14_dinov2.lvd142m:
    {data.size: 196, train.epochs: 5, train.trunk_lr: 0.025, train.drop_patches: 0.4}
  tf_efficientnetv2_s.in21k_ft_in1k: {train.trunk_lr: 0.4, train.freeze: 4}
  tf_efficientnet_b0.ns_jft_in1k: {train.trunk_lr: 0.6}
tune:
  backbones: [tf_efficientnet_b0.ns_jft_in1k]
  space:
    train.lr: 0.0002 to 0.005 log
    train.weight_decay: 0.005 to 0.3 log
    train.balance: 0 to 1
    train.logit_adjust: 0.8 to 1.8
