# distlesion train isic2019-small --data DATA --out RUN
# Every stage of isic2019, sized for HAM10000 on two CPU cores.
data: {size: 128, crop: 0.875, crop_borders: true, shades_of_grey: true, isic_classes: merged}
split: {protocol: kfold, folds: 3}
segment: {enabled: true, size: 48, width: 8, depth: 3, epochs: 4, epoch_size: 5600, lr: 0.005, margin: 0.4}
grid:
  backbones: [tf_efficientnet_b0.ns_jft_in1k, regnety_002]
  heads: [linear]
augment: {brightness: 0.1, contrast: 0.1, cutout: 16, colour_chance: 0.5}
train:
  epochs: 2
  min_epoch_size: 1000
  max_epoch_size: 5700
  batch_size: 16
  lr: 0.0006
  weight_decay: 0.02
  balance: 0.5
  class_weights: 0.25
  freeze: 3
metadata: {fields: [age, sex, site], epochs: 3, lr: 0.0003, schedule: cosine, shortcut: true}
ensemble: {views: 4}
