# distlesion train best --data DATA --out RUN
# Three large backbones of different kinds, sized for ten minutes on one H100. It has not been tuned or
# scored on a GPU; docs/results.md says what is known.
data: {size: 336, crop: 0.8}
grid:
  backbones: [vit_base_patch14_reg4_dinov2.lvd142m, convnext_tiny.in12k_ft_in1k, tf_efficientnetv2_s.in21k_ft_in1k]
  heads: [linear]
augment: {brightness: 0.15, contrast: 0.2, tint: 0.05, cutout: 64, colour_chance: 0.8}
train:
  epochs: 10
  min_epoch_size: 1000
  max_epoch_size: 8000
  batch_size: 32
  lr: 0.0005
  weight_decay: 0.05
  logit_adjust: 1.1
ensemble: {views: 4}
per_backbone:
  vit_base_patch14_reg4_dinov2.lvd142m: {train.trunk_lr: 0.02, train.epochs: 6}
  convnext_tiny.in12k_ft_in1k: {train.trunk_lr: 0.2}
tune:
  space:
    train.lr: 0.0001 to 0.002 log
    train.weight_decay: 0.005 to 0.3 log
    train.balance: 0 to 1
    train.label_smoothing: 0 to 0.1
